"""Calling a simulator: the one that stands in for a vendor's runtime, or a private machine."""

import ctypes
import functools
import os
import threading
from pathlib import Path

from kernelproof.errors import KernelproofError
from kernelproof.sim.guest.finding import Finding
from kernelproof.sim.preload import SIMULATOR, library
from kernelproof.sim.records import Launch, Reader


class Control:
    """The simulator's own entry points in one library."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._reader = Reader()

    def _text(self, name: str, *numbers: int) -> bytes:
        function = self._library[name]
        function.restype = ctypes.c_char_p
        return bytes(function(*map(ctypes.c_uint64, numbers)))

    def _ask(self, name: str, *numbers: int) -> str:
        return self._text(f"kernelproof_sim_{name}", *numbers).decode(errors="replace")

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


def is_inherited() -> bool:
    """Whether its children's do."""
    return SIMULATOR in os.environ.get("LD_PRELOAD", "")


def of_this_process() -> Control:
    """Where `active`."""
    return Control(ctypes.CDLL(None))


def chips(prebuilt: Path | None = None) -> dict[str, str]:
    """Each chip's name, with its architecture. `--chip` takes either."""
    lines = Control(ctypes.CDLL(str(library(SIMULATOR, prebuilt))))._ask("chips").splitlines()
    return dict(line.split() for line in lines)


def nvidia_chip_for(images: bytes, prebuilt: Path | None = None) -> str:
    """The default, unless an image, or one of a program's fat binaries, is only for newer ones."""
    needed_by = ctypes.CDLL(str(library(SIMULATOR, prebuilt))).kernelproof_sim_capability_needed
    return "h100" if needed_by(images, ctypes.c_size_t(len(images))) >= 89 else "sm_80"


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


_MOST_ARGUMENTS = 6


def _word(argument: object) -> int:
    if isinstance(argument, ctypes.c_void_p | ctypes.c_size_t):
        argument = argument.value
    return ctypes.cast(argument, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


class PrivateRuntime(Control):
    """The machine on which `launch` runs, which no program's own calls reach."""

    def __init__(self, chip: str) -> None:
        super().__init__(ctypes.CDLL(str(library(SIMULATOR))))
        self._chip = chip.encode()
        self._privately = self._library["kernelproof_sim_privately"]
        self._privately.restype = ctypes.c_uint64
        self.lock = threading.Lock()  # findings belong to whoever takes them next

    def _invoke(self, name: str, *arguments: object) -> int:
        words = (ctypes.c_uint64 * _MOST_ARGUMENTS)(*map(_word, arguments))
        return int(self._privately(self._chip, getattr(self._library, name), words))

    def _text(self, name: str, *numbers: int) -> bytes:
        return ctypes.string_at(self._invoke(name, *numbers))

    def status(self, name: str, *arguments: object) -> int:
        return self._invoke(name, *arguments) % 2**32

    def check(self, status: int) -> None:
        if status:
            raise SimulatorError(self._text("cudaGetErrorString", status).decode(errors="replace"))

    def call(self, name: str, *arguments: object) -> None:
        self.check(self.status(name, *arguments))


private_runtime = functools.cache(PrivateRuntime)
