"""Build the kernels, and stage them in prebuilt/."""

import argparse

from kernelproof.cli import _arguments
from kernelproof.cli._building import build_and_say, require_checkout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one whose toolchain is here")
    _arguments.add_list(parser, "--arch", "default: the visible device's, else sm_80 and gfx950")
    parser.add_argument("--out", type=_arguments.path, metavar="DIR", help="instead of prebuilt/")


def run(args: argparse.Namespace) -> int:
    root = require_checkout()
    outcomes = build_and_say(root, args.backend, args.arch, args.out or root / "prebuilt")
    return int(any(outcome.status == "BUILD_FAIL" for outcome in outcomes))
