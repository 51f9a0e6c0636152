"""A program as a subject: which cases it gets, and which devices it sees."""

import contextlib
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from kernelproof.device.host import Host
from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.output import how_it_ended
from kernelproof.impls.program import (
    BASIC,
    FEATURES,
    HipProgram,
    Problem,
    Program,
    clean_environment,
    stamp,
)
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import RanOn
from kernelproof.specs.case import Case

_SECONDS_TO_LIST = 120


class ProgramSubject(Subject):
    features: tuple[str, ...] = FEATURES  # the optional variables that it reads
    ran_on: RanOn = "unknown"
    chip = ""
    program_environment: Mapping[str, str] = {}
    contains_failures = True  # each case has a process of its own

    def __init__(self, path: Path, backend: str) -> None:
        self.path, self.backend, self.name = path, backend, path.name
        self.sha256, self._stamp = sha256_of(path), stamp(path)

    def check_unchanged(self) -> None:
        """Each case starts the file anew, and its row must name the one that ran."""
        with contextlib.suppress(OSError):
            if stamp(self.path) == self._stamp or sha256_of(self.path) == self.sha256:
                return
        raise BuildError(f"{self.path} was changed or removed during the run")

    def accepts(self, problem: Problem) -> bool:
        """Whether the problem is within the program's stated limits."""
        return True

    def program(self, device: int) -> Program:
        kind = HipProgram if self.backend == "hip" else Program
        return kind(self.path, device, self.program_environment)

    def open(self, device: int) -> Impl:
        name = f"{self.backend}:{device} {self.chip}".strip()
        return Impl(Host(name), self.ran_on, {})

    def artifact_sha256(self, op: str) -> str:
        return self.sha256 if op == "attention" else ""

    def own_cases(self, cases: list[Case]) -> list[Case]:
        return [case for case in cases if self.problem_of(case)]

    def problem_of(self, case: Case) -> Problem | None:
        """The case in the protocol's terms, unless they or the program fall short of it."""
        if not _is_plain_attention(case):
            return None
        (batch, q_len, heads, head_dim), params = case.shape, case.params
        if params.get("value_size") not in (None, head_dim):
            return None
        sizes = (batch, heads, heads // params.get("group", 1), q_len, params["keys"], head_dim)
        head_major = bool(params.get("storage")) or "LAYOUT" not in self.features
        problem = Problem(*sizes, case.dtype, params.get("mask") or "none", head_major)
        is_described = min(sizes) > 0 and set(problem.variables()) <= {*BASIC, *self.features}
        return problem if is_described and self.accepts(problem) else None


def _is_plain_attention(case: Case) -> bool:
    """Contiguous 16-bit arrays, with no optional argument but the mask."""
    given = {name for name, value in case.params.items() if value or name == "scale"}
    return bool(
        case.op == "attention"
        and case.dtype.itemsize == 2
        and given <= {"keys", "group", "mask", "value_size", "storage", "data", "legacy_seed"}
        and case.params.get("storage", "") in ("", "head-major")
        and not (case.layouts or case.refusal or case.spec_file)
    )


def listed_devices(path: Path) -> list[str]:
    """The name of each device that one of our programs sees, as its own runtime gives it."""
    try:
        done = subprocess.run(
            [path],
            env=clean_environment({"LIST_DEVICES": "1"}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_LIST,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise DeviceError(f"{path} cannot list its devices: {error}") from error
    if done.returncode:
        said = done.stderr.strip().splitlines()
        raise DeviceError(said[-1] if said else f"{path} {how_it_ended(done.returncode)}")
    # A runtime may log to standard output too.
    return re.findall(r"^device: (.*)$", done.stdout, re.MULTILINE)
