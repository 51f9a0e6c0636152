"""The private copy of the simulator on which `launch` runs."""

import ctypes
import functools
import threading

from kernelproof.errors import KernelproofError
from kernelproof.sim.control import Control
from kernelproof.sim.preload import library
from kernelproof.sim.records import Finding


class SimulatorError(KernelproofError):
    """The simulator refused the code or the launch."""


class KernelFaultError(KernelproofError):
    """The kernel ran, and a check tripped."""

    exit_status = 1

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class Runtime:
    def __init__(self, front_end: str) -> None:
        self._library = ctypes.CDLL(str(library(f"libkernelproof_{front_end}.so")))
        self._library.cudaGetErrorString.restype = ctypes.c_char_p
        self.control = Control(self._library)
        self.lock = threading.Lock()  # findings belong to whoever takes them next

    def status(self, name: str, *arguments: object) -> int:
        return int(getattr(self._library, name)(*arguments))

    def check(self, status: int) -> None:
        if status:
            raise SimulatorError(self._library.cudaGetErrorString(status).decode(errors="replace"))

    def call(self, name: str, *arguments: object) -> None:
        self.check(self.status(name, *arguments))


@functools.cache
def private_runtime(front_end: str = "ptx") -> Runtime:
    """`front_end` is "ptx", or an AMD chip."""
    return Runtime(front_end)
