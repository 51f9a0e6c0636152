"""Sees what code does on any simulator, in any process, through a file that they all append to."""

import contextlib
import ctypes
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelproof.sim.guest.finding import described
from kernelproof.sim.records import Reader

LOG_VARIABLE, WITNESS_VARIABLE = "KERNELPROOF_SIM_LOG", "KERNELPROOF_SIM_WITNESS"
_CLOSE_ON_EXEC = 1
_SIMULATOR = re.compile(rb" (/.*/libkernelproof_sim\.so)(?: \(deleted\))?$", re.MULTILINE)

# By process. It stays open, as a program that one call starts may serve the next.
_logs: dict[int, "Log"] = {}


def nameless_file() -> int:
    """A descriptor. In memory, no full disk and no clearing of TMPDIR can reach the file."""
    with contextlib.suppress(AttributeError):  # conda's Python may lack os.memfd_create
        if (file := ctypes.CDLL(None).memfd_create(b"kernelproof-sim", _CLOSE_ON_EXEC)) >= 0:
            return int(file)
    with tempfile.TemporaryFile() as on_disk:
        return os.dup(on_disk.fileno())


class Log:
    """Other processes reach it through this one's descriptor."""

    def __init__(self) -> None:
        self._file = nameless_file()
        self._taken = 0
        self.path = f"/proc/{Path('/proc/self').readlink()}/fd/{self._file}"

    def close(self) -> None:
        os.close(self._file)

    def take(self) -> str:
        """The whole records since the last call."""
        size, blocks = os.fstat(self._file).st_size, []
        while self._taken < size:
            blocks.append(os.pread(self._file, size - self._taken, self._taken))
            self._taken += len(blocks[-1])
        records, newline, cut_short = b"".join(blocks).rpartition(b"\n")
        self._taken -= len(cut_short)
        return (records + newline).decode(errors="replace")

    @property
    def is_incomplete(self) -> bool:
        """A process that cannot write a record says so by making the file read-only."""
        return not os.fstat(self._file).st_mode & stat.S_IWUSR


def sign_off() -> None:
    """Tells `kernelproof sim` that, until its next launch, killing this process hides nothing."""
    if path := os.environ.get(LOG_VARIABLE):
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "a") as log,
        ):
            if not os.fstat(log.fileno()).st_nlink:  # else the descriptor is another file's by now
                log.write(f"end\t{os.getpid()}\n")


@dataclass
class Testimony:
    launched: bool = False  # or tried to
    faults: list[str] = field(default_factory=list)


@contextlib.contextmanager
def witnessing(testimony: Testimony) -> Iterator[None]:
    """The simulators write to the log themselves, so the code cannot swallow a finding."""
    if os.getpid() not in _logs:
        _logs[os.getpid()] = Log()
    log, outer = _logs[os.getpid()], os.environ.get(WITNESS_VARIABLE)
    os.environ[WITNESS_VARIABLE] = log.path
    try:
        yield
    finally:
        _take_down(log, testimony)
        if log.is_incomplete:
            testimony.faults.append("the simulator could not record what it found")
            _logs.pop(os.getpid())
        os.environ.pop(WITNESS_VARIABLE, None)
        os.environ.update({WITNESS_VARIABLE: outer} if outer else {})


def _take_down(log: Log, testimony: Testimony) -> None:
    if not (records := log.take()):
        return
    _settle()
    reader = Reader()
    findings, _ = reader.read(records + log.take())
    testimony.launched = True
    testimony.faults += described(findings)
    if reader.pending and not findings:
        testimony.faults.append(f"{reader.pending[0]} was queued, and its process never ran it")


def _settle() -> None:
    """Runs the kernels that nothing waited for. A trap must not fail the next case too."""
    for path in set(_SIMULATOR.findall(Path("/proc/self/maps").read_bytes())):
        with contextlib.suppress(OSError):
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).kernelproof_sim_settle()
