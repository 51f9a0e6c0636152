"""From a command's flags to its cases."""

import argparse
from collections.abc import Sequence

from kernelproof.cli import _arguments
from kernelproof.impls.base import Subject
from kernelproof.run.select import SUITES, Selection, Source, every_case, select, select_each
from kernelproof.specs.case import Case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--suite", choices=SUITES, default="quick")
    add_source_flags(parser)
    _arguments.add_filter_flags(parser)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add, path = parser.add_argument, _arguments.path
    add("--model", type=path, metavar="DIR|config.json", help="the cases of this model's sizes")
    add("--tp", type=_arguments.natural, metavar="N", help="with --model: one of N ranks' sizes")
    add_spec_flag(parser)


def add_spec_flag(parser: argparse.ArgumentParser) -> None:
    about = "the ops that this file's kernelproof.Spec classes describe, instead of ours"
    parser.add_argument("--spec", type=_arguments.path, metavar="FILE.py", help=about)


def known_cases(args: argparse.Namespace, subject: Subject | None = None) -> list[Case]:
    """Of all suites."""
    source = Source(args.spec, args.model, args.tp)
    if subject is None:
        return every_case((), source)
    return subject.own_cases(every_case(subject.settings, source))


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    return select(known_cases(args), Selection(args.suite, tuple(args.only), tuple(args.skip)))


def plans(
    args: argparse.Namespace, work: Sequence[tuple[Subject, frozenset[str] | None]]
) -> list[tuple[Subject, list[Case]]]:
    """Each subject that has a chosen case, with those. Given names, it has only the ones named."""
    names = frozenset(name for _, own in work for name in own or ())
    selection = Selection(args.suite, tuple(args.only), tuple(args.skip), names or None)
    lists = [known_cases(args, subject) for subject, _ in work]
    chosen = select_each(lists, selection, known_cases(args))
    narrowed = [
        (subject, [case for case in cases if own is None or case.name in own])
        for (subject, own), cases in zip(work, chosen, strict=True)
    ]
    return [(subject, cases) for subject, cases in narrowed if cases]
