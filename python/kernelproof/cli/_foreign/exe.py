"""--exe: a program that speaks test_aclnn's protocol."""

import argparse
import os
from pathlib import Path

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.impls import npu
from kernelproof.impls.base import Placement, RanOn, Subject
from kernelproof.impls.hip import CheckedProgram
from kernelproof.impls.hip_foreign import venue_for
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


class HipExecutable(Executable):
    def __init__(self, path: Path, features: tuple[str, ...], args: argparse.Namespace) -> None:
        placement = Placement(_arguments.place(args), args.devices)
        self._venue = venue_for(path.read_bytes(), placement, "".join(args.arch[:1]), args.prebuilt)
        super().__init__(path, features, "hip", self._venue.devices)
        self.notice = self._venue.notice(self.name)

    def program(self, device: int) -> Program:
        return CheckedProgram(self.path, device, self._venue.environment)

    def ran_on_after(self, program: Program) -> RanOn:
        simulated = isinstance(program, CheckedProgram) and program.was_simulated
        return "simulator" if simulated else "unknown"

    def replay_flags(self) -> list[str]:
        return super().replay_flags() + self._venue.replay_flags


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
    if backend == "hip":
        return [HipExecutable(path, features, args)]
    count = len(npu.visible_devices()) if backend == "npu" and not args.devices else 1
    return [Executable(path, features, backend, args.devices or tuple(range(count or 1)))]


def _features(words: list[str]) -> tuple[str, ...]:
    names = [word.upper().replace("-", "_") for word in words]
    for word, name in zip(words, names, strict=True):
        if name not in (*FEATURES, "ALL"):
            raise UsageError(f"--exe-features {word!r}: expected all, or {', '.join(FEATURES)}")
    return tuple(feature for feature in FEATURES if feature in names or "ALL" in names)
