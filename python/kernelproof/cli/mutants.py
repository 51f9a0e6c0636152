"""Test the verifier on planted bugs and valid variants.

The quick suite must catch every bug and accept every variant. It needs no build.
"""

import argparse

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.report.text import table
from kernelproof.row import Status
from kernelproof.run.mutation import Finding, all_mutants, try_mutants


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--only", "substrings of an op or of a mutant's name")
    parser.add_argument("--seed", type=_arguments.natural, default=0, metavar="N")


def run(args: argparse.Namespace) -> int:
    mutants = all_mutants()
    for term in args.only:
        if not any(term in f"{mutant.op}/{mutant.name}" for mutant in mutants):
            raise UsageError(f"--only {term!r} matches no op and no mutant")
    mutants = [m for m in mutants if any(t in f"{m.op}/{m.name}" for t in args.only or [""])]

    findings = list(try_mutants(mutants, [args.seed]))
    lines = [(f.mutant.op, f.mutant.name, _outcome(f), f.case) for f in findings]
    print(table(["op", "mutant", "outcome", "by the case"], lines, left=4))
    for finding in findings:
        if not finding.is_right and finding.detail:
            print(f"{finding.mutant.op}, {finding.mutant.name}: {finding.detail}")
    for is_bug, what in ((True, "planted bugs caught"), (False, "valid variants accepted")):
        right = [finding.is_right for finding in findings if finding.mutant.is_bug == is_bug]
        print(f"{sum(right)} of {len(right)} {what}")
    return int(not all(finding.is_right for finding in findings))


def _outcome(finding: Finding) -> str:
    if finding.mutant.is_bug:
        missed = "MISSED" if finding.status is Status.GREEN else f"MISSED: it gave {finding.status}"
        return f"caught: {finding.status}" if finding.is_right else missed
    return "valid, accepted" if finding.is_right else f"FALSE ALARM: {finding.status}"
