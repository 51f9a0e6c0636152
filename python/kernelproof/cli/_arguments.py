"""Flags that several commands share, the types of their values, and the way into records."""

import argparse
import math
import re
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from kernelproof.impls.choice import PLACES
from kernelproof.prebuilt.find import BACKENDS

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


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
    kind = archs if flag == "--arch" else words
    parser.add_argument(flag, type=kind, action="extend", default=[], metavar="A,B", help=about)


def add_target_flags(
    parser: argparse.ArgumentParser, default: str = "every one that is staged"
) -> None:
    add = parser.add_argument
    add("--backend", choices=BACKENDS, help=f"default: {default}")
    add_list(parser, "--arch", "only the targets for these architectures")
    add("--prebuilt", type=path, metavar="DIR", help="a prebuilt folder, or one target in it")
    about = "default: KERNELPROOF_ON, else auto, which takes the hardware if there is any"
    add("--on", choices=PLACES, help=about)
    add("--devices", type=naturals, metavar="1,2", help="default: every visible one")


def add_seed(parser: argparse.ArgumentParser) -> None:
    about = "of the inputs, the combinations and their sizes (default: 0)"
    parser.add_argument("--seed", type=natural, metavar="N", help=about)


def add_trial_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_seed(parser)
    add("--strict", action="store_true", help="hold others' kernels to our extra promises too")
    add("--slack", type=positive, metavar="X", help="widen every bound X times")
    add("--timeout", type=positive, metavar="S", help="for a case (default: 180)")


def add_filter_flags(
    parser: argparse.ArgumentParser, matched: str = "an op, a case name or a tag"
) -> None:
    add_list(parser, "--only", f"substrings of {matched}")
    add_list(parser, "--skip", "the same, to leave out")


def add_spec_flag(parser: argparse.ArgumentParser) -> None:
    about = "the ops that this file's kernelproof.Spec classes describe, instead of ours"
    parser.add_argument("--spec", type=path, metavar="FILE.py", help=about)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        type=path,
        metavar="DIR|config.json",
        help="the parts of this model, at its sizes",
    )
    add("--tp", type=natural, metavar="N", help="with --model: one of N ranks' sizes")
    add_spec_flag(parser)


def add_selection_flags(parser: argparse.ArgumentParser) -> None:
    from kernelproof.verify.select import SUITES  # here, as `build` and `doctor` need no numpy

    parser.add_argument("--suite", choices=SUITES)
    add_source_flags(parser)
    add_filter_flags(parser)


def add_foreign_flags(parser: argparse.ArgumentParser) -> None:
    from kernelproof.impls.foreign.subjects import LIBRARIES
    from kernelproof.impls.program import FEATURES

    add, about = parser.add_argument, "someone else's program, with the protocol of test_aclnn"
    add("--exe", type=path, metavar="PATH", help=about)
    about = f"the optional variables that it reads: all, or any of {', '.join(FEATURES)}"
    add_list(parser, "--exe-features", about)
    about = "someone else's AMD code object, with the arguments of fmha_fwd_mfma.hsaco"
    add("--hsaco", type=path, metavar="FILE", help=about)
    add("--kernel", metavar="NAME", help="with --hsaco: which of its kernels")
    about = "someone else's kernels. Given again, each is also compared with the first"
    add("--impl", action="append", metavar="|".join(["FILE.py", "DIR", *LIBRARIES]), help=about)


def add_report_flags(parser: argparse.ArgumentParser, about_json: str) -> None:
    parser.add_argument("--json", type=path, metavar="F", help=about_json)
    parser.add_argument("--junit", type=path, metavar="F", help="XML, for CI")
    parser.add_argument("--html", type=path, metavar="F", help="one page, for people")
