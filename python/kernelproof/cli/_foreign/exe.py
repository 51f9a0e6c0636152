"""--exe: a program that speaks test_aclnn's protocol."""

import argparse
import os
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.impls import npu
from kernelproof.impls.base import RanOn, Subject
from kernelproof.impls.program import FEATURES, Program
from kernelproof.impls.program_subject import ProgramSubject


class Executable(ProgramSubject):
    is_ours = False

    def __init__(
        self, path: Path, features: tuple[str, ...], backend: str, devices: tuple[int, ...]
    ) -> None:
        super().__init__(path)
        self.name, self.features, self.backend, self.devices = path.name, features, backend, devices

    def ran_on_after(self, program: Program) -> RanOn:
        return "stand-in" if npu.STAND_IN_BANNER in program.said else "unknown"

    def replay_flags(self) -> list[str]:
        features = ["--exe-features", ",".join(self.features)] if self.features else []
        return ["--backend", self.backend, "--exe", str(self.path), *features]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "someone else's program, with the protocol of test_aclnn"
    parser.add_argument("--exe", type=_arguments.path, metavar="PATH", help=about)
    about = f"the optional variables that it reads: all, or any of {', '.join(FEATURES)}"
    _arguments.add_list(parser, "--exe-features", about)


def subjects(args: argparse.Namespace) -> list[Subject]:
    if not args.exe:
        if args.exe_features:
            raise UsageError("--exe-features needs --exe")
        return []
    path, backend = args.exe.absolute(), args.backend or "npu"
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises for a name that is too long)
        raise UsageError(f"--exe {args.exe} is not a file")
    if not os.access(path, os.R_OK | os.X_OK):
        raise UsageError(f"--exe {args.exe} cannot be read and run. Try `chmod +rx` on it.")
    features = _features(args.exe_features)
    count = len(npu.visible_devices()) if backend == "npu" and not args.devices else 1
    return [Executable(path, features, backend, args.devices or tuple(range(count or 1)))]


def _features(words: list[str]) -> tuple[str, ...]:
    names = [word.upper().replace("-", "_") for word in words]
    for word, name in zip(words, names, strict=True):
        if name not in (*FEATURES, "ALL"):
            raise UsageError(f"--exe-features {word!r}: expected all, or {', '.join(FEATURES)}")
    return tuple(feature for feature in FEATURES if feature in names or "ALL" in names)
