"""Flags that several commands share, and the types of their values."""

import argparse
import math
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kernelproof.errors import UsageError
from kernelproof.prebuilt.find import BACKENDS

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_PLACES = ("auto", "hardware", "sim")

Record = TypeVar("Record", bound="DataclassInstance")


def record(kind: type[Record], args: argparse.Namespace) -> Record:
    """Each field takes the flag of its name. Where none was given, it keeps its default."""
    flags = {field.name: getattr(args, field.name, None) for field in fields(kind)}
    given = {name: value for name, value in flags.items() if value is not None}
    return kind(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items()})


def words(text: str) -> list[str]:
    found = [word.strip() for word in text.split(",") if word.strip()]
    if not found:
        raise argparse.ArgumentTypeError("expected one name or more, with commas between them")
    return found


def archs(text: str) -> list[str]:
    """A target's folder spells sm_80 as sm80, so that is taken too."""
    return [re.sub(r"^sm(?=\d)", "sm_", word) for word in words(text)]


def path(text: str) -> Path:
    if not text:  # Path("") would be the current folder
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def natural(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def naturals(text: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(map(natural, words(text))))


def add_list(parser: argparse.ArgumentParser, flag: str, about: str) -> None:
    parser.add_argument(flag, type=words, action="extend", default=[], metavar="A,B", help=about)


def add_archs(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument(
        "--arch", type=archs, action="extend", default=[], metavar="A,B", help=about
    )


def add_target_flags(
    parser: argparse.ArgumentParser, default: str = "every one that is staged"
) -> None:
    add = parser.add_argument
    add("--backend", choices=BACKENDS, help=f"default: {default}")
    add_archs(parser, "only the targets for these architectures")
    add("--prebuilt", type=path, metavar="DIR", help="a prebuilt folder, or one target in it")
    add(
        "--on",
        choices=_PLACES,
        help="default: KERNELPROOF_ON, else auto, which takes the hardware if there is any",
    )
    add("--devices", type=naturals, default=(), metavar="1,2", help="default: every visible one")


def add_seed(parser: argparse.ArgumentParser) -> None:
    about = "of the inputs, the combinations and their sizes (default: 0)"
    parser.add_argument("--seed", type=natural, default=0, metavar="N", help=about)


def add_trial_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_seed(parser)
    add("--strict", action="store_true", help="hold others' kernels to our extra promises too")
    add("--slack", type=positive, default=1.0, metavar="X", help="widen every bound X times")
    add("--timeout", type=positive, default=180.0, metavar="S", help="for a case (default: 180)")


def add_filter_flags(
    parser: argparse.ArgumentParser, matched: str = "an op, a case name or a tag"
) -> None:
    add_list(parser, "--only", f"substrings of {matched}")
    add_list(parser, "--skip", "the same, to leave out")


def place(args: argparse.Namespace) -> str:
    chosen = args.on or os.environ.get("KERNELPROOF_ON") or "auto"
    if chosen not in _PLACES:
        raise UsageError(f"KERNELPROOF_ON is {chosen!r}, expected one of {', '.join(_PLACES)}")
    return chosen
