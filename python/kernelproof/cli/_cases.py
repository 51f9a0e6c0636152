"""From a command's flags to its cases."""

import argparse
from collections.abc import Sequence

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import Case
from kernelproof.specs.combinations import Combinations
from kernelproof.verify.select import (
    SUITES,
    Selection,
    Source,
    case_named,
    every_case,
    in_settings,
    select_each,
    terms_of_axes,
)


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


def _source(args: argparse.Namespace) -> Source:
    return Source(args.spec, args.model, args.tp)


def _selection(args: argparse.Namespace, names: frozenset[str] | None = None) -> Selection:
    return Selection(args.suite, tuple(args.only), tuple(args.skip), names, args.seed)


def _select(
    args: argparse.Namespace, selection: Selection, subjects: Sequence[Subject | None]
) -> list[list[Case]]:
    source = _source(args)
    known = every_case((), source, selection)
    lists = [_own(subject, known) if subject else known for subject in subjects]
    terms = terms_of_axes(source.specs().values(), selection, source.read_model())
    return select_each(lists, selection, known, terms)


def _own(subject: Subject, known: list[Case]) -> list[Case]:
    return subject.own_cases(
        in_settings([c for c in known if c.words or not c.setting], subject.settings)
    )


def named_case(args: argparse.Namespace, subject: Subject) -> Case:
    selection = Selection(names=frozenset([args.case]), seed=args.seed)
    source, (op, _, label) = _source(args), args.case.partition("/")
    if label.startswith("with+") and op in source.specs():
        combinations = Combinations(source.specs()[op], args.seed, source.read_model())
        if not combinations.named(args.case):
            why = f"{combinations.fault_in(args.case)} `kernelproof list --axes` shows them."
            raise UsageError(f"no case is named {args.case!r}. {why}")
    return case_named(args.case, _own(subject, every_case((), source, selection)))


def axes_by_op(args: argparse.Namespace) -> dict[str, Sequence[Axis]]:
    source, ops = _source(args), dict.fromkeys(case.op for case in chosen_cases(args))
    return {op: Combinations(source.specs()[op], 0, source.read_model()).axes for op in ops}


def chosen_cases(args: argparse.Namespace) -> list[Case]:
    return _select(args, _selection(args), [None])[0]


def plans(
    args: argparse.Namespace, work: Sequence[tuple[Subject, frozenset[str] | None]]
) -> list[tuple[Subject, list[Case]]]:
    """Each subject that has a chosen case, with those. Given names, it has only the ones named."""
    names = frozenset(name for _, own in work for name in own or ())
    chosen = _select(args, _selection(args, names or None), [subject for subject, _ in work])
    narrowed = [
        (subject, [case for case in cases if own is None or case.name in own])
        for (subject, own), cases in zip(work, chosen, strict=True)
    ]
    return [(subject, cases) for subject, cases in narrowed if cases]
