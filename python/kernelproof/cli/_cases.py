"""From a command's flags to its cases."""

import argparse

from kernelproof.cli import _arguments
from kernelproof.impls.base import Subject
from kernelproof.run.select import SUITES, Selection, every_case, select
from kernelproof.specs.case import Case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", choices=SUITES, default="quick")
    _arguments.add_filter_flags(parser)


def chosen_cases(
    args: argparse.Namespace, subject: Subject | None = None, names: frozenset[str] | None = None
) -> list[Case]:
    """With `names`, only those, from any suite."""
    cases = subject.own_cases(every_case(subject.settings)) if subject else every_case()
    return select(cases, Selection(args.suite, tuple(args.only), tuple(args.skip), names))
