"""The reports that a command writes, and what it prints."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.files import check_writable
from kernelproof.report import terminal
from kernelproof.report.json_file import write_rows
from kernelproof.row import Row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--json", type=_arguments.path, metavar="F", help="default: reports/<backend>.json")


def json_path(args: argparse.Namespace, backend: str) -> Path:
    return args.json or Path("reports", f"{backend}.json")


def check_paths(args: argparse.Namespace, backends: Sequence[str]) -> None:
    for backend in backends:
        check_writable(json_path(args, backend))


def report(rows: list[Row], args: argparse.Namespace) -> None:
    reports = terminal.grouped(rows, lambda row: json_path(args, row.backend))
    try:
        for path, own_rows in reports.items():
            write_rows(path, own_rows)
    finally:  # a full disk must not lose the verdict too
        parts = [terminal.failures(rows), terminal.summary(rows)]
        print(*filter(None, parts), sep="\n\n", flush=True)
    print(f"Report: {', '.join(map(str, reports))}")
