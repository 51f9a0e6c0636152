"""Run one case again, show all that is known of it, and shrink it if it fails.

Each row of a report holds the command that replays it.
"""

import argparse
import contextlib
import math
import re
import tempfile
from pathlib import Path

from kernelproof.catalog.lookup import spec_of
from kernelproof.cli import _arguments, _cases, _foreign
from kernelproof.cli._subjects import one_subject
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.report.rows import shape_text
from kernelproof.report.terminal import describe
from kernelproof.report.text import table
from kernelproof.row import Row, Status, exit_status
from kernelproof.specs.case import Case
from kernelproof.verify.shrink import Shrinker, named_sizes, resized
from kernelproof.verify.trial import outputs
from kernelproof.verify.trial.archive import archive
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.pool import run_cases

_MOST_ELEMENTS = 1 << 34
_SHADES = str.maketrans("0123456789", "....++**##")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("case", metavar="CASE", help="as `kernelproof list --cases` names it")
    add(
        "--shape", type=_sizes, metavar="M,N,keys=K", help="run it at this shape instead of its own"
    )
    add("--no-shrink", action="store_true", help="do not look for a smaller shape that fails")
    add(
        "--save",
        type=_arguments.path,
        nargs="?",
        const=Path(),
        metavar="F.npz",
        help="write its inputs, outputs and bounds, for a bug report (default: CASE.npz)",
    )
    _arguments.add_target_flags(parser)
    _foreign.add_arguments(parser)
    _cases.add_source_flags(parser)
    _arguments.add_trial_flags(parser)


def _sizes(text: str) -> list[tuple[str, int]]:
    parts = (word.rpartition("=") for word in _arguments.words(text))
    return [(name, _arguments.natural(size)) for name, _, size in parts]


def run(args: argparse.Namespace) -> int:
    subject, options = one_subject(args), Options(args.seed, args.slack, args.timeout, args.strict)
    case = _cases.named_case(args, subject)
    case = _at_shape(case, args.shape) if args.shape else case
    if (save := args.save) and save.is_dir():
        save /= re.sub(r"[^\w.@-]", "-", case.name) + ".npz"
    if save:
        check_writable(save)

    with tempfile.TemporaryDirectory(prefix="kernelproof-") as folder:
        subject.keeps_outputs_in = Path(folder) if save else None
        [row] = run_cases(subject, [case], options)
        results, subject.keeps_outputs_in = outputs.kept(Path(folder), case), None
    if row.failed and row.device and row.status is not Status.TIMEOUT and not args.no_shrink:
        with contextlib.closing(Shrinker(subject, options, most_restarts=20)) as shrinker:
            shrinker.shrink(case, row)
    _show(case, row)
    if save and "spec_error" not in row.extra:
        about = {"status": row.status, "detail": row.detail, "replay": row.replay}
        write_whole(save, archive(spec_of(case), case, args.seed, results, **about))
        print(f"Saved: {save}")
    return exit_status([row])


def _at_shape(case: Case, sizes: list[tuple[str, int]]) -> Case:
    shape, named = tuple(size for name, size in sizes if not name), {n: s for n, s in sizes if n}
    changed, own = resized(case, shape, named), named_sizes(case)
    is_alike = len(shape) == len(case.shape) and named.keys() <= own.keys() and all(named.values())
    if not is_alike or not spec_of(case).allows(changed):
        raise UsageError(
            f"{case.name} cannot have that shape. Its own is {shape_text(case.shape, own)}."
        )
    if math.prod(max(size, 1) for _, size in sizes) > _MOST_ELEMENTS:
        raise UsageError(f"--shape is over the limit of {_MOST_ELEMENTS} elements")
    return changed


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
