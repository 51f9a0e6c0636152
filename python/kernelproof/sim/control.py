"""Calling a simulator: the one that stands in for a vendor's runtime, or a private copy."""

import ctypes
import functools
import threading

from kernelproof.errors import KernelproofError
from kernelproof.sim.preload import library
from kernelproof.sim.records import Finding, Launch, Reader


class Control:
    """The simulator's own entry points in one library."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._reader = Reader()

    def _ask(self, name: str, *numbers: int) -> str:
        function = getattr(self._library, f"kernelproof_sim_{name}")
        function.restype = ctypes.c_char_p
        return str(function(*map(ctypes.c_uint64, numbers)), errors="replace")

    def take_findings(self) -> list[Finding]:
        """Those since the last call. Work that nothing has waited for has not run yet."""
        return self._reader.read(self._ask("take_findings"))[0]

    def take_launches(self, with_sites: bool = True) -> list[Launch]:
        """The last 4096 at most. Listing the sites takes longer than a small kernel does."""
        return self._reader.read(self._ask("take_launches", with_sites))[1]

    def change(self, how: str, address: int, nbytes: int) -> None:
        """After the device's pending work: "forbid" a range to kernels, or "mark_uninitialised"."""
        if nbytes and (refusal := self._ask(how, address, nbytes)):
            raise ValueError(f"{how}: {refusal}")


def active() -> bool:
    """Whether this process's kernels run on the simulator."""
    return hasattr(ctypes.CDLL(None), "kernelproof_sim_take_findings")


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


class PrivateRuntime(Control):
    """The copy on which `launch` runs. `front_end` is "ptx", or an AMD chip."""

    def __init__(self, front_end: str) -> None:
        super().__init__(ctypes.CDLL(str(library(f"libkernelproof_{front_end}.so"))))
        self._library.cudaGetErrorString.restype = ctypes.c_char_p
        self.lock = threading.Lock()  # findings belong to whoever takes them next

    def status(self, name: str, *arguments: object) -> int:
        return int(getattr(self._library, name)(*arguments))

    def check(self, status: int) -> None:
        if status:
            raise SimulatorError(self._library.cudaGetErrorString(status).decode(errors="replace"))

    def call(self, name: str, *arguments: object) -> None:
        self.check(self.status(name, *arguments))


private_runtime = functools.cache(PrivateRuntime)
