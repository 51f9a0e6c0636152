"""The reports that a command writes, and what it prints."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.report import terminal
from kernelproof.report.json_file import write_rows
from kernelproof.report.junit import junit
from kernelproof.report.page import html
from kernelproof.report.rows import grouped
from kernelproof.row import Row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", type=_arguments.path, metavar="F", help="default: reports/<backend>.json")
    add_other_forms(parser)


def add_other_forms(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--junit", type=_arguments.path, metavar="F", help="XML, for CI")
    parser.add_argument("--html", type=_arguments.path, metavar="F", help="one page, for people")


def json_path(args: argparse.Namespace, backend: str) -> Path:
    return args.json or Path("reports", f"{backend}.json")


def check_paths(
    args: argparse.Namespace, backends: Sequence[str], read: Sequence[Path] = ()
) -> None:
    """Refuses, before the work, a report that cannot be written or would replace another."""
    jsons = {json_path(args, backend) for backend in backends} | {args.json} - {None}
    others = [path for path in (args.junit, args.html) if path]
    for path in (*jsons, *others):
        check_writable(path)
    taken = {path.resolve() for path in (*jsons, *read)}
    for path in others:
        if path.resolve() in taken and (path.is_file() or not path.exists()):
            raise UsageError(f"{path} is named for two reports")
        taken.add(path.resolve())


def report(rows: list[Row], args: argparse.Namespace) -> None:
    write_and_print(rows, args, grouped(rows, lambda row: json_path(args, row.backend)))


def write_and_print(
    rows: list[Row], args: argparse.Namespace, jsons: Mapping[Path, list[Row]]
) -> None:
    others = {path: form for path, form in ((args.junit, junit), (args.html, html)) if path}
    try:
        for path, own_rows in jsons.items():
            write_rows(path, own_rows)
        for path, form in others.items():
            write_whole(path, form(rows))
    finally:  # a full disk must not lose the verdict too
        parts = [terminal.failures(rows), terminal.summary(rows)]
        print(*filter(None, parts), sep="\n\n", flush=True)
    if written := [*jsons, *others]:
        print(f"Report: {', '.join(map(str, written))}")
