"""Sees what someone else's code does on any simulator, in this process or in one that it starts."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kernelproof.sim.log import WITNESS_VARIABLE, Log
from kernelproof.sim.records import Reader

_STAND_IN = re.compile(rb" (/.*/lib(?:cudart|amdhip64)\.so[.\d]*)(?: \(deleted\))?$", re.MULTILINE)

# By process. It stays open, as a program that one call starts may serve the next.
_logs: dict[int, Log] = {}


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
    testimony.faults += map(str, findings)
    if reader.pending and not findings:
        testimony.faults.append(f"{reader.pending[0]} was queued, and its process never ran it")


def _settle() -> None:
    """Runs the kernels that nothing waited for. A trap must not fail the next case too."""
    for path in set(_STAND_IN.findall(Path("/proc/self/maps").read_bytes())):
        with contextlib.suppress(OSError, AttributeError):  # a vendor's own runtime
            ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD).kernelproof_sim_settle()
