"""List the ops, their cases and their tags."""

import argparse

from kernelproof.cli import _arguments, _reference
from kernelproof.report.rows import grouped
from kernelproof.report.text import printable, table
from kernelproof.verify.lookup import shape_of
from kernelproof.verify.select import Selection, select


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--cases", action="store_true", help="one line a case, not an op")
    add("--axes", action="store_true", help="the words that combinations are named by")
    _arguments.add_selection_flags(parser)
    _arguments.add_seed(parser)
    _reference.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    _reference.gather(args)
    selection = _arguments.record(Selection, args)
    cases = select(selection)
    by_op = grouped(cases, lambda case: case.op)
    if args.axes:
        axes = [
            (op, axis.name, " ".join(word or "-" for word in axis.words))
            for op in by_op
            for combinations in selection.combinations(op)
            for axis in combinations.axes
        ]
        print(table(["op", "axis", "values"], axes, left=3))
    elif args.cases:
        lines = [(case.name, shape_of(case), " ".join(case.tags)) for case in cases]
        print(table(["case", "shape", "tags"], lines, left=3))
    else:
        if selection.coverage:
            print(*map(printable, selection.coverage.listing()), "", sep="\n")
        summary = [
            (op, len(own), " ".join(sorted({tag for case in own for tag in case.tags})))
            for op, own in by_op.items()
        ]
        print(table(["op", "cases", "tags"], summary, left=3))
    return 0
