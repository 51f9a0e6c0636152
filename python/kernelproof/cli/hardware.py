"""Build for this host's GPU or NPU, then verify, sanitize and benchmark on it.

It installs nothing and needs no network. Exits with the worst status of its steps, and with 1 if
one could not run.
"""

import argparse
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.hardware import OPTIONAL, Session, run_steps
from kernelproof.report.text import printable, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=("cuda", "hip", "npu"), help="default: the one that has a device")
    _arguments.add_list(parser, "--arch", "build and run these. Default: the visible devices'")
    add("--out", type=_arguments.path, default=Path("reports/hardware"), metavar="DIR")
    _arguments.add_list(parser, "--only", "run only the cases that match, in every step")
    _arguments.add_list(parser, "--without", f"steps to leave out, of {', '.join(OPTIONAL)}")


def run(args: argparse.Namespace) -> int:
    outcomes = run_steps(_arguments.record(Session, args), say)
    lines = [printable(f"{name}: {said}") for name, (_, said) in outcomes.items()]
    print("", *lines, f"Reports and logs: {args.out}", sep="\n")
    return max(status for status, _ in outcomes.values())
