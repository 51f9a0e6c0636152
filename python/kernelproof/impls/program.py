"""An executable that speaks test_aclnn's protocol: variables in, raw files in and out."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kernelproof.device.host import Host
from kernelproof.errors import BuildError, DeviceError, trying_to
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.output import Output, how_it_ended
from kernelproof.numerics.formats import Array, DType
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import NoAnswerError, RanOn, Status
from kernelproof.sim.records import Reader
from kernelproof.specs.case import Case

BASIC = ("NUM_HEADS", "Q_LEN", "HEAD_DIM", "KV_LEN", "DEVICE_ID", "IO_DIR")
FEATURES = ("NUM_KV_HEADS", "BATCH", "CAUSAL", "DTYPE", "LAYOUT")
OUTPUT = "output_o.bin"
MAKE_ROOM = "Make room, or set TMPDIR."
_STAND_IN_BANNER = "ACL stand-in:"
_CAUSAL = {"causal": "bottom_right", "causal_top_left": "top_left"}
_INPUTS = ("q.bin", "k.bin", "v.bin")
_LOG = "simulator.log"
_SECONDS_TO_LIST = 120


@dataclass(frozen=True)
class Problem:
    """All that the protocol can say about a call of attention."""

    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    dtype: DType
    mask: str = "none"
    head_major: bool = True

    def variables(self) -> dict[str, str]:
        """Its sizes, and the optional variables that differ from their defaults."""
        sizes = (self.heads, self.q_len, self.head_dim, self.kv_len)
        optional = {
            "NUM_KV_HEADS": self.kv_heads != self.heads and self.kv_heads,
            "BATCH": self.batch != 1 and self.batch,
            "CAUSAL": _CAUSAL.get(self.mask),
            "DTYPE": self.dtype.name != "fp16" and self.dtype.name,
            "LAYOUT": not self.head_major and "BSND",
        }
        chosen = [*zip(BASIC, sizes, strict=False), *optional.items()]
        return {name: str(value) for name, value in chosen if value}


def clean_environment(additions: Mapping[str, str]) -> dict[str, str]:
    """A user's own BATCH or DTYPE must not reach the program."""
    protocol = (*BASIC, *FEATURES, "LIST_DEVICES")
    return {name: v for name, v in os.environ.items() if name not in protocol} | dict(additions)


class Program(Subject):
    features: tuple[str, ...] = FEATURES  # the optional variables that it reads
    program_environment: Mapping[str, str] = {}
    ran_on: RanOn = "unknown"  # unless a run shows otherwise
    chip = ""
    contains_failures = True  # each case has a process of its own

    def __init__(self, path: Path, backend: str) -> None:
        self.path, self.backend, self.name = path, backend, path.name
        self.sha256, self._stamp = sha256_of(path), stamp(path)
        self.last_ran_on: RanOn | None = None  # as its last run showed

    def check_unchanged(self) -> None:
        """Each case starts the file anew, and its row must name the one that ran."""
        with contextlib.suppress(OSError):
            if stamp(self.path) == self._stamp or sha256_of(self.path) == self.sha256:
                return
        raise BuildError(f"{self.path} was changed or removed during the run")

    def accepts(self, problem: Problem) -> bool:
        """Whether the problem is within the program's stated limits."""
        return True

    def open(self, device: int) -> Impl:
        name = f"{self.backend}:{device} {self.chip}".strip()
        return Impl(Host(name), self.ran_on, {})

    def artifact_sha256(self, op: str) -> str:
        return self.sha256 if op == "attention" else ""

    def own_cases(self, cases: list[Case]) -> list[Case]:
        return [case for case in cases if self.problem_of(case)]

    def problem_of(self, case: Case) -> Problem | None:
        """The case in the protocol's terms, unless they or the program fall short of it."""
        if not is_plain_attention(case, "value_size", "storage", "legacy_seed"):
            return None
        (batch, q_len, heads, head_dim), params = case.shape, case.params
        is_contiguous = params.get("storage", "") in ("", "head-major")
        has_one_size = params.get("value_size") in (None, head_dim)
        if not (is_contiguous and has_one_size and case.dtype.itemsize == 2):
            return None
        sizes = (batch, heads, heads // params.get("group", 1), q_len, params["keys"], head_dim)
        head_major = bool(params.get("storage")) or "LAYOUT" not in self.features
        problem = Problem(*sizes, case.dtype, params.get("mask") or "none", head_major)
        is_described = min(sizes) > 0 and set(problem.variables()) <= {*BASIC, *self.features}
        return problem if is_described and self.accepts(problem) else None

    def attend(self, problem: Problem, qkv: Sequence[Array], device: int, folder: Path) -> Array:
        """Takes and returns bits as [batch, token, head, dim].

        `folder` is the case's own. A script that repeats the run is left beside it.
        """
        order, said = (0, 2, 1, 3) if problem.head_major else (0, 1, 2, 3), Output()
        log = {"KERNELPROOF_SIM_LOG": str(folder / _LOG)} if self.backend == "hip" else {}
        variables = {**self.program_environment, **log, **problem.variables()}
        variables["DEVICE_ID"] = str(device)
        with writing_in(folder):
            (folder / OUTPUT).unlink(missing_ok=True)
            for name, bits in zip(_INPUTS, qkv, strict=True):
                _write_raw(folder / name, bits.transpose(order))
            (folder.parent / "run.sh").write_text(self._script(variables))

        stamps = {name: stamp(folder / name) for name in _INPUTS}
        try:
            self._run({**variables, "IO_DIR": str(folder)}, said)
            for name, before in stamps.items():
                if (folder / name).exists() and stamp(folder / name) != before:
                    raise NoAnswerError(Status.FAULT, f"it changed its input, {name}")
            return _read_output(folder / OUTPUT, qkv[0].transpose(order)).transpose(order)
        except NoAnswerError as error:
            is_full = folder.exists() and shutil.disk_usage(folder).free < qkv[0].nbytes
            if is_full or os.strerror(errno.ENOSPC) in said.last_words:
                with writing_in(folder):
                    raise OSError(errno.ENOSPC, "the disk is full") from error
            raise
        finally:
            self.last_ran_on = "stand-in" if _STAND_IN_BANNER in said else None
            if log:
                self._heed_simulator(folder / _LOG)

    def _heed_simulator(self, log: Path) -> None:
        """A finding fails the case whatever the program's status."""
        reader = Reader()
        findings, _ = reader.read(log.read_text(errors="replace") if log.exists() else "")
        self.last_ran_on = "simulator" if reader.started else None
        if findings:
            raise NoAnswerError(Status.FAULT, "; ".join(map(str, findings[:3])))

    def _run(self, variables: Mapping[str, str], said: Output) -> None:
        """There is no time limit here: a worker that hangs is killed with all that it started."""
        try:
            process = subprocess.Popen(
                [self.path],
                env=clean_environment(variables),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            detail = f"cannot start {self.path}: {error.strerror}"
            raise NoAnswerError(Status.LAUNCH_FAIL, detail) from error
        with process:
            said.follow(process)
        if process.returncode:
            detail = f"it {how_it_ended(process.returncode)}{said.last_words}"
            raise NoAnswerError(Status.LAUNCH_FAIL, detail)

    def _script(self, variables: Mapping[str, str]) -> str:
        """Repeats the run in a folder that was kept."""
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        return f'{settings} IO_DIR="$(dirname "$0")" {shlex.quote(str(self.path))}\n'


def _write_raw(path: Path, bits: Array) -> None:
    """A slice at a time, so that a large view is never copied whole."""
    with path.open("wb") as file:
        for sequence in bits:
            for part in sequence:
                file.write(np.ascontiguousarray(part).data)


def stamp(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


def _read_output(path: Path, like: Array) -> Array:
    if not path.is_file():
        raise NoAnswerError(Status.LAUNCH_FAIL, f"it exited with status 0, but wrote no {OUTPUT}")
    if (size := path.stat().st_size) != like.nbytes:
        detail = f"{OUTPUT} holds {size} bytes, expected {like.nbytes} for {list(like.shape)}"
        raise NoAnswerError(Status.BAD_SHAPE, detail)
    return np.fromfile(path, like.dtype).reshape(like.shape)


def writing_in(folder: Path) -> contextlib.AbstractContextManager[None]:
    """A failure stops the run: it says nothing about the program, so it must not become a row."""
    return trying_to(f"write a case's files in {folder}", MAKE_ROOM)


def is_plain_attention(case: Case, *options: str) -> bool:
    """Of our own spec, laid out as usual, and with no options but these, groups and a mask."""
    given = {name for name, value in case.params.items() if value or name == "scale"}
    is_usual = case.op == "attention" and not (case.layouts or case.refusal or case.spec_file)
    return is_usual and given <= {"keys", "group", "mask", "data", *options}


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
