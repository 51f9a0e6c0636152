"""Test the verifier on planted bugs and valid variants.

The quick suite must catch every bug and accept every variant. The table also shows which of the
common checks would have failed each. Bugs in the CUDA source run on the simulator, and need a
checkout in which that back end is built; the others need no build.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.catalog import all_specs
from kernelproof.catalog.lookup import specs_in
from kernelproof.cli import _arguments, _cases
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.report.text import printable, table
from kernelproof.row import Status
from kernelproof.verify.mutation import campaign
from kernelproof.verify.mutation.common_rules import RULES
from kernelproof.verify.mutation.cuda_bugs import EDITS
from kernelproof.verify.mutation.cuda_build import built_checkout, misfits
from kernelproof.verify.mutation.from_axes import conditionals
from kernelproof.verify.mutation.mutant import Finding, Mutant, written_mutants

SCHEMA = 1
_MOST_SEEDS = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _arguments.add_list(parser, "--only", "substrings of an op or of a mutant's name, such as CUDA")
    _arguments.add_list(parser, "--skip", "the same, to leave out")
    add("--seed", type=_arguments.natural, default=0, metavar="N", help="the first (default: 0)")
    add("--seeds", type=_arguments.natural, default=1, metavar="N", help="how many (default: 1)")
    _cases.add_spec_flag(parser)
    add("--json", type=_arguments.path, metavar="F", help="write a row for each mutant and seed")


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.seeds <= _MOST_SEEDS:
        raise UsageError(f"--seeds is {args.seeds}, expected 1 to {_MOST_SEEDS}")
    if args.json:
        check_writable(args.json)
    spec_file = str(args.spec.absolute()) if args.spec else ""
    mutants, seeds = _chosen(args, spec_file), range(args.seed, args.seed + args.seeds)

    findings, not_run = _try_cuda([mutant for mutant in mutants if mutant.in_cuda], seeds)
    findings += campaign.on_numpy([m for m in mutants if not m.in_cuda], seeds, spec_file)
    if not findings:
        raise UsageError(not_run)
    places = {mutant: place for place, mutant in enumerate(mutants)}
    findings.sort(key=lambda finding: (places[finding.mutant], finding.seed))

    _show(findings, len(seeds))
    if not_run:
        print(not_run)
    if args.json:
        rows = [
            {"schema": SCHEMA, **asdict(f.mutant), **vars(f), "is_right": f.is_right}
            for f in findings
        ]
        write_whole(args.json, json.dumps(rows, indent=1, default=str) + "\n")
    return int(not all(finding.is_right for finding in findings))


def _try_cuda(mutants: Sequence[Mutant], seeds: range) -> tuple[list[Finding], str]:
    """With a line about any that could not be tried."""
    if not mutants:
        return [], ""
    try:
        root = built_checkout()
    except MissingToolchainError as error:
        return [], f"{len(mutants)} bugs in the CUDA source were not tried: {error}"
    stale = [edit.mutant for edit in misfits(root) if edit.mutant in mutants]
    fitting = [mutant for mutant in mutants if mutant not in stale]
    findings = list(campaign.on_simulator(fitting, seeds, root)) if fitting else []
    names = ", ".join(map(str, stale))
    return findings, names and f"Not tried, as the source that they edit has changed: {names}"


def _chosen(args: argparse.Namespace, spec_file: str) -> list[Mutant]:
    mutants = []
    for op, spec in (specs_in(spec_file) if spec_file else all_specs()).items():
        mutants += [*written_mutants(spec), *conditionals(spec)]
        mutants += [edit.mutant for edit in EDITS if edit.op == op and not spec_file]
    for flag, terms in (("--only", args.only), ("--skip", args.skip)):
        for term in terms:
            if not any(_matches(mutant, [term]) for mutant in mutants):
                raise UsageError(f"{flag} {term!r} matches no op and no mutant")
    chosen = [m for m in mutants if _matches(m, args.only or [""]) and not _matches(m, args.skip)]
    if not chosen:
        raise UsageError("no mutant is selected. A spec has none until mutants() gives a variant.")
    return chosen


def _matches(mutant: Mutant, terms: Sequence[str]) -> bool:
    return any(term.lower() in str(mutant).lower() for term in terms)


def _show(findings: Sequence[Finding], seeds: int) -> None:
    """A mutant's line is of its first seed that went wrong, or else of its first."""
    shown: dict[Mutant, Finding] = {}
    for finding in findings:
        if shown.setdefault(finding.mutant, finding).is_right and not finding.is_right:
            shown[finding.mutant] = finding
    lines = [
        (*str(mutant).split("/", 1), _outcome(f), f.case.partition("/")[2], *_marks(f))
        for mutant, f in shown.items()
        if not (mutant.from_axes and f.is_right)  # there are thousands
    ]
    print(table(["op", "mutant", "outcome", "by the case", *RULES], lines, left=7), end="\n\n")
    for mutant, finding in shown.items():
        if not finding.is_right:
            print(printable(f"{mutant}, seed {finding.seed}: {finding.detail or 'all was GREEN'}"))
    for is_bug, from_axes, what in (
        (True, False, "planted bugs caught"),
        (True, True, "bugs from the axes caught"),
        (False, False, "valid variants accepted"),
    ):
        own = [f for m, f in shown.items() if (m.is_bug, m.from_axes) == (is_bug, from_axes)]
        others = ", ".join(
            f"{rule} {sum(f.failed_by.get(rule) == is_bug for f in own)}"
            for rule in RULES
            if any(rule in f.failed_by for f in own)
        )
        each = f" with each of {seeds} seeds" * (seeds > 1)
        if own:
            right = sum(finding.is_right for finding in own)
            print(f"{right} of {len(own)} {what}{each}{others and f' ({others})'}")


def _outcome(finding: Finding) -> str:
    if finding.mutant.is_bug:
        missed = "MISSED" if finding.status is Status.GREEN else f"MISSED: it gave {finding.status}"
        return f"caught: {finding.status}" if finding.is_right else missed
    return "valid, accepted" if finding.is_right else f"FALSE ALARM: {finding.status}"


def _marks(finding: Finding) -> list[str]:
    marks = {True: "caught" if finding.mutant.is_bug else "alarm", False: "."}
    return [marks[finding.failed_by[rule]] if rule in finding.failed_by else "" for rule in RULES]
