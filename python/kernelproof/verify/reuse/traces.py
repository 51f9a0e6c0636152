"""What a verdict depended on, in a form that can be checked again later.

A trace is a kind, a name and a state, such as a file and its hash. A row stands for as long as each
of its traces still has the state that the worker saw.
"""

import functools
import glob
import hashlib
import importlib
import json
import os
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from stat import S_ISREG
from typing import TYPE_CHECKING, Any, NamedTuple

from kernelproof.files import SETTLING_NS, is_installed
from kernelproof.prebuilt.manifest import sha256_of
from kernelproof.row import Row

if TYPE_CHECKING:
    from kernelproof.impls.base import Subject

ABSENT, UNKNOWN = "absent", "unknown"  # no trace is ever found to be in the second state
_STAMP = "stamp "
_LARGEST_HASHED = 64 << 20

# Variables that native code reads, where nothing sees it.
_STEERING = re.compile(
    r"(KERNELPROOF_(SIM|CPU)|TRITON|(PY)?TORCH|ATEN|CUDA|CUBLAS|NVCC|NVIDIA|HIP|HSA|ROCM|ASCEND)_"
)
_PATHS = ("LD_PRELOAD", "LD_LIBRARY_PATH", "KERNELPROOF_PREBUILT")
_NOT_STEERING = re.compile(r".*_(DEVICES|LOG|WITNESS)$")  # a run may move to other devices


class Trace(NamedTuple):
    kind: str  # "file", "module", "glob", "variable" or "subject"
    name: str
    state: str

    def __str__(self) -> str:
        if self.kind == "module":
            return f"the place where {json.loads(self.name)[0]} is found"
        words = {"glob": "the files that match ", "variable": "$", "subject": "the "}
        return words.get(self.kind, "") + self.name


@dataclass(frozen=True, eq=False)
class Batch:
    """The traces that a worker left during one case. Its later rows share them."""

    text: str

    @staticmethod
    def of(traces: Iterable[Sequence[str]]) -> "Batch":
        return _batch(json.dumps(sorted(traces)))

    @functools.cached_property
    def name(self) -> str:
        return digest(self.text)

    @functools.cached_property
    def traces(self) -> list[Trace]:
        return [Trace(*each) for each in json.loads(self.text)]

    def __reduce__(self) -> tuple[Any, ...]:
        return _batch, (self.text,)


@functools.lru_cache(maxsize=4096)
def _batch(text: str) -> Batch:
    return Batch(text)


class _TracedRow(Row):
    """A slot is no field and is not in `vars`, so the traces travel with it and reach no report."""

    __slots__ = ("batches",)
    batches: tuple[Batch, ...]


def with_batches(row: Row, batches: Iterable[Batch]) -> Row:
    traced = _TracedRow(**vars(row))
    traced.batches = tuple(batches)
    return traced


def batches_of(row: Row) -> tuple[Batch, ...]:
    """There are none if no worker answered, as after a crash."""
    return getattr(row, "batches", ())


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116 (it sees thousands of paths, and Path is slow)
    except (OSError, ValueError):
        return None


def stamp_of(status: os.stat_result | None) -> str:
    """Unlike the time of modification, that of change cannot be set back."""
    if status is None:
        return ABSENT
    return f"{_STAMP}{status.st_size} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def is_recent(status: os.stat_result) -> bool:
    """Whether another edit could still leave the same stamp."""
    return time.time_ns() - status.st_ctime_ns < SETTLING_NS


def file_state(path: str, status: os.stat_result) -> str:
    """Hashing installed libraries would take longer than many runs do."""
    is_costly = is_installed(path) or status.st_size > _LARGEST_HASHED
    return stamp_of(status) if is_costly and not is_recent(status) else _contents(path)


def _contents(path: str) -> str:
    try:
        return sha256_of(Path(path))[:32]
    except OSError:
        return "unreadable"


def module_state(name: str, folders: Sequence[str]) -> str:
    found = PathFinder.find_spec(name, list(folders))
    return ABSENT if found is None else str(Path(found.origin).absolute()) if found.origin else ""


def glob_state(pattern: str) -> str:
    return digest(sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207 (it may be absolute)


def subject_traces(subject: "Subject", environment: Mapping[str, str]) -> list[Trace]:
    steering = [name for name in environment if _STEERING.match(name)]
    settings = sorted((n, environment[n]) for n in steering if not _NOT_STEERING.match(n))
    other = subject.compares_with
    flags = [*subject.flags, *(other.flags if other else ())]
    return [
        Trace("subject", "flags", " ".join(flags)),
        Trace("subject", "environment", digest(settings)),
        *(Trace("subject", f"variable {name}", environment.get(name, "")) for name in _PATHS),
    ]


def changed_traces(subject: "Subject", traces: Iterable[Trace]) -> set[Trace]:
    """Those that a worker, started now from this process, would not see as they were."""
    importlib.invalidate_caches()
    environment = {**os.environ, **subject.environment}
    own = subject_traces(subject, environment)

    def holds(trace: Trace) -> bool:
        if trace.kind == "file":
            return _file_holds(trace)
        if trace.kind == "module":
            name, before, after = json.loads(trace.name)
            folders = before if after is None else [*before, *sys.path, *after]
            return module_state(name, folders) == trace.state
        if trace.kind == "glob":
            return glob_state(trace.name) == trace.state
        if trace.kind == "variable":
            return digest(environment.get(trace.name)) == trace.state
        return trace in own

    return {trace for trace in traces if not holds(trace)}


def _file_holds(trace: Trace) -> bool:
    status = status_of(trace.name)
    if status is None or trace.state.startswith(_STAMP):
        return trace.state == stamp_of(status)
    return S_ISREG(status.st_mode) and trace.state == _contents(trace.name)
