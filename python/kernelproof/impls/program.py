"""An executable that speaks test_aclnn's protocol: variables in, raw files in and out."""

import errno
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernelproof.errors import UsageError
from kernelproof.impls.output import Output, how_it_ended
from kernelproof.numerics.formats import Array, DType
from kernelproof.row import NoAnswerError, RanOn, Status
from kernelproof.sim.records import Reader

BASIC = ("NUM_HEADS", "Q_LEN", "HEAD_DIM", "KV_LEN", "DEVICE_ID", "IO_DIR")
FEATURES = ("NUM_KV_HEADS", "BATCH", "CAUSAL", "DTYPE", "LAYOUT")
OUTPUT = "output_o.bin"

_STAND_IN_BANNER = "ACL stand-in:"
_CAUSAL = {"causal": "bottom_right", "causal_top_left": "top_left"}
_INPUTS = ("q.bin", "k.bin", "v.bin")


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


@dataclass
class Program:
    path: Path
    device: int
    environment: Mapping[str, str] = field(default_factory=dict)
    said: Output = field(default_factory=Output)  # on standard error, in its last run

    def attend(self, problem: Problem, q: Array, k: Array, v: Array, folder: Path) -> Array:
        """Takes and returns bits as [batch, token, head, dim].

        `folder` is the case's own. A script that repeats the run is left beside it.
        """
        order = (0, 2, 1, 3) if problem.head_major else (0, 1, 2, 3)
        variables = {**self.environment, **problem.variables(), "DEVICE_ID": str(self.device)}
        try:
            (folder / OUTPUT).unlink(missing_ok=True)
            for name, bits in zip(_INPUTS, (q, k, v), strict=True):
                _write_raw(folder / name, bits.transpose(order))
            (folder.parent / "run.sh").write_text(self._script(variables))
        except OSError as error:
            raise no_room(folder, error.strerror) from error

        stamps = {name: stamp(folder / name) for name in _INPUTS}
        try:
            self._run({**variables, "IO_DIR": str(folder)})
            for name, before in stamps.items():
                if (folder / name).exists() and stamp(folder / name) != before:
                    raise NoAnswerError(Status.FAULT, f"it changed its input, {name}")
            return _read_output(folder / OUTPUT, q.transpose(order)).transpose(order)
        except NoAnswerError as error:
            is_full = folder.exists() and shutil.disk_usage(folder).free < q.nbytes
            if is_full or os.strerror(errno.ENOSPC) in self.said.last_words:
                raise no_room(folder, "the disk is full") from error
            raise

    def ran_on(self) -> RanOn | None:
        """Where its last run shows that it ran."""
        return "stand-in" if _STAND_IN_BANNER in self.said else None

    def _run(self, variables: Mapping[str, str]) -> None:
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
            self.said = Output()
            self.said.follow(process)
        if process.returncode:
            detail = f"it {how_it_ended(process.returncode)}{self.said.last_words}"
            raise NoAnswerError(Status.LAUNCH_FAIL, detail)

    def _script(self, variables: Mapping[str, str]) -> str:
        """Repeats the run in a folder that was kept."""
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
        return f'{settings} IO_DIR="$(dirname "$0")" {shlex.quote(str(self.path))}\n'


class HipProgram(Program):
    """On the simulator, a finding fails the case whatever the program's status."""

    was_simulated = False

    def attend(self, problem: Problem, q: Array, k: Array, v: Array, folder: Path) -> Array:
        log = folder / "simulator.log"
        self.environment = {**self.environment, "KERNELPROOF_SIM_LOG": str(log)}
        try:
            return super().attend(problem, q, k, v, folder)
        finally:
            reader = Reader()
            findings, _ = reader.read(log.read_text(errors="replace") if log.exists() else "")
            self.was_simulated = reader.started
            if findings:
                raise NoAnswerError(Status.FAULT, "; ".join(map(str, findings[:3])))

    def ran_on(self) -> RanOn | None:
        return "simulator" if self.was_simulated else None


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


def no_room(folder: Path, reason: str | None) -> UsageError:
    """The run stops: this says nothing about the program, so it must not become a row."""
    return UsageError(
        f"cannot write a case's files in {folder}: {reason}. Make room, or set TMPDIR."
    )
