"""Run one case again, and show all that is known of it.

Each row of a report holds the command that replays it.
"""

import argparse

from kernelproof.cli import _arguments, _foreign
from kernelproof.cli._subjects import one_subject
from kernelproof.report.terminal import describe
from kernelproof.report.text import table
from kernelproof.row import exit_status
from kernelproof.run.pool import run_cases
from kernelproof.run.select import case_named, every_case
from kernelproof.verify.rows import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", metavar="CASE", help="as `kernelproof list --cases` names it")
    _arguments.add_target_flags(parser)
    _foreign.add_arguments(parser)
    _arguments.add_trial_flags(parser)


def run(args: argparse.Namespace) -> int:
    subject = one_subject(args)
    case = case_named(args.case, subject.own_cases(every_case(subject.settings)))
    [row] = run_cases(subject, [case], Options(args.seed, args.slack, args.timeout))
    facts = {
        "ran on": f"{row.ran_on}: {row.device}",
        "parameters": dict(case.params),
        "layouts": dict(case.layouts),
        "largest error": f"{row.max_abs_diff:.3g}",
        "bound at the worst element": f"{row.atol:.3g}",
        "margin": f"{row.margin:.3g}",
        **row.extra,
    }
    print(describe(row))
    print(table(["", ""], [fact for fact in facts.items() if fact[1] not in ({}, [])], left=2))
    return exit_status([row])
