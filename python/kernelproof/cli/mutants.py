"""Test the verifier on planted bugs and valid variants.

The quick suite must catch every bug and accept every variant. The table also shows which of the
common checks would have failed each. Bugs in the CUDA kernels are edits of the staged build's PTX,
and run on the simulator; the others need no build.
"""

import argparse
from collections.abc import Sequence

from kernelproof.cli import _arguments
from kernelproof.files import check_writable
from kernelproof.report.text import printable, table
from kernelproof.row import Status
from kernelproof.verify.mutation.campaign import Campaign, findings_of, write_findings
from kernelproof.verify.mutation.mutant import Finding, Mutant
from kernelproof.verify.mutation.trials import RULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _arguments.add_filter_flags(parser, "an op or of a mutant's name, such as CUDA")
    add("--seed", type=_arguments.natural, default=0, metavar="N", help="the first (default: 0)")
    add("--seeds", type=_arguments.natural, default=1, metavar="N", help="how many (default: 1)")
    _arguments.add_spec_flag(parser)
    add("--json", type=_arguments.path, metavar="F", help="write a row for each mutant and seed")


def run(args: argparse.Namespace) -> int:
    campaign = _arguments.record(Campaign, args)
    if args.json:
        check_writable(args.json)
    findings, not_run = findings_of(campaign)
    _show(findings, campaign.seeds)
    if not_run:
        print(not_run)
    if args.json:
        write_findings(args.json, findings)
    return int(not all(finding.is_right for finding in findings))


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
    print(table(["op", "mutant", "outcome", "by the case", *RULES], lines, left=6), end="\n\n")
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
