"""Check the toolchains, devices and staged builds, and say how to fix what is missing.

Builds nothing, and runs one small case on each staged target. Exits with 1 after a PROBLEM. What is
only `absent`, such as the compiler for a GPU that this host does not have, is no problem.
"""

import argparse
from collections.abc import Iterable

from kernelproof.builder import toolchains
from kernelproof.cli import _arguments
from kernelproof.doctor import Finding, check_backend, check_host
from kernelproof.impls.choice import Choice
from kernelproof.prebuilt.find import search_folders
from kernelproof.report.text import coloured, printable

_COLOURS = {"ok": "green", "absent": "yellow", "stale": "yellow", "PROBLEM": "red"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one")
    parser.add_argument(
        "--prebuilt", type=_arguments.path, metavar="DIR", help="a prebuilt folder, or one target"
    )


def run(args: argparse.Namespace) -> int:
    backends = {name: toolchains.toolchain(name) for name in args.backend or toolchains.names()}
    choice = Choice(prebuilt=args.prebuilt, on=Choice().place)
    search_folders(args.prebuilt)

    problems = _show("host", check_host())
    for name, toolchain in backends.items():
        problems += _show(name, check_backend(name, toolchain, choice))
    print(f"{problems} problem{'s' * (problems > 1)}." if problems else "No problem found.")
    return int(bool(problems))


def _show(heading: str, findings: Iterable[Finding]) -> int:
    """Returns the number of problems."""
    print(coloured(heading, "bold"), flush=True)
    problems = 0
    for state, text in findings:
        print(f"  {coloured(state.ljust(8), _COLOURS[state])} {printable(text)}", flush=True)
        problems += state == "PROBLEM"
    return problems
