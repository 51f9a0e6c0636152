"""Build the kernels, and stage them in prebuilt/."""

import argparse
import os
from pathlib import Path

from kernelproof.builder.build import build_all, require_checkout
from kernelproof.builder.wheel import pack
from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.report.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one whose toolchain is here")
    _arguments.add_list(parser, "--arch", "default: the visible device's, else sm_80 and gfx950")
    parser.add_argument("--out", type=_arguments.path, metavar="DIR", help="instead of prebuilt/")
    parser.add_argument(
        "--wheel", type=_arguments.path, metavar="DIR", help="also write a wheel with these targets"
    )


def run(args: argparse.Namespace) -> int:
    root = require_checkout()
    prebuilt = args.out or root / "prebuilt"
    for folder in filter(None, [args.out, args.wheel]):
        _check_folder(folder)
    outcomes = build_all(args.backend, args.arch, prebuilt, say)
    if any(outcome.status == "BUILD_FAIL" for outcome in outcomes):
        return 1
    if args.wheel:
        staged = [outcome.target for outcome in outcomes if outcome.status != "SKIPPED"]
        print(f"wheel: {pack(root, prebuilt, staged, args.wheel)}")
    return 0


def _check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"cannot write in {folder}: {nearest} is not a folder")
