"""Run one case again, show all that is known of it, and shrink it if it fails.

Each row of a report holds the command that replays it.
"""

import argparse
import re
from pathlib import Path

from kernelproof.cli import _arguments, _reference
from kernelproof.cli._arguments import record
from kernelproof.files import check_writable, write_whole
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import foreign_subjects
from kernelproof.impls.staged import only_one, staged_subjects
from kernelproof.report.terminal import describe
from kernelproof.report.text import table
from kernelproof.row import Row, exit_status
from kernelproof.specs.case import Case
from kernelproof.verify.replay import archive, at_shape, replay
from kernelproof.verify.select import Selection, case_named
from kernelproof.verify.trial.rows import Options

_SHADES = str.maketrans("0123456789", "....++**##")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("case", metavar="CASE", help="as `kernelproof list --cases` names it")
    about = "run it at this shape instead of its own"
    add("--shape", type=_sizes, metavar="M,N,keys=K", help=about)
    add("--no-shrink", action="store_true", help="do not look for a smaller shape that fails")
    about = "write its inputs, outputs and bounds, for a bug report (default: CASE.npz)"
    add("--save", type=_arguments.path, nargs="?", const=Path(), metavar="F.npz", help=about)
    _arguments.add_target_flags(parser)
    _arguments.add_foreign_flags(parser)
    _arguments.add_source_flags(parser)
    _arguments.add_trial_flags(parser)
    _reference.add_flags(parser)


def _sizes(text: str) -> list[tuple[str, int]]:
    parts = (word.rpartition("=") for word in _arguments.words(text))
    return [(name, _arguments.natural(size)) for name, _, size in parts]


def run(args: argparse.Namespace) -> int:
    _reference.gather(args)
    choice = record(Choice, args)
    subject = only_one(foreign_subjects(choice) or staged_subjects(choice))
    case = case_named(args.case, record(Selection, args), subject)
    case = at_shape(case, args.shape) if args.shape else case
    if (save := args.save) and save.is_dir():
        save /= re.sub(r"[^\w.@-]", "-", case.name) + ".npz"
    if save:
        check_writable(save)

    row, results = replay(subject, case, record(Options, args), not args.no_shrink, bool(save))
    _show(case, row)
    if save and "spec_error" not in row.extra:
        write_whole(save, archive(case, row, results))
        print(f"Saved: {save}")
    return exit_status([row])


def _show(case: Case, row: Row) -> None:
    facts = {
        "ran on": f"{row.ran_on}: {row.device}",
        "parameters": dict(case.params),
        "layouts": dict(case.layouts),
        "largest error": f"{row.max_abs_diff:.3g}",
        "bound at the worst element": f"{row.atol:.3g}",
        "margin": f"{row.margin:.3g}",
        **{key: value for key, value in row.extra.items() if key not in ("heat_map", "smallest")},
    }
    print(describe(row))
    print(table(["", ""], [fact for fact in facts.items() if fact[1] not in ({}, [], "")], left=2))
    if heat_map := row.extra.get("heat_map"):
        print(f"\n{heat_map['output']} {heat_map['shape']}: . is within bounds, + * # ever worse")
        print(*(line.translate(_SHADES) for line in heat_map["rows"]), sep="\n")
