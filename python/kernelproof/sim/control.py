"""Talking to the simulator that was preloaded into this process."""

import ctypes
import functools

from kernelproof.errors import UsageError
from kernelproof.sim.records import Finding, Launch, Reader


class Control:
    """The simulator's own entry points in one library."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._reader = Reader()

    def _ask(self, name: str, *numbers: int) -> str:
        function = self._library[f"kernelproof_sim_{name}"]
        function.restype = ctypes.c_char_p
        reply: bytes = function(*map(ctypes.c_uint64, numbers))
        return reply.decode(errors="replace")

    def take_findings(self) -> list[Finding]:
        return self._reader.read(self._ask("take_findings"))[0]

    def take_launches(self, with_sites: bool = True) -> list[Launch]:
        """Listing the sites takes longer than a small kernel does."""
        return self._reader.read(self._ask("take_launches", with_sites))[1]

    def change(self, how: str, address: int, nbytes: int) -> None:
        if nbytes and (refusal := self._ask(how, address, nbytes)):
            raise ValueError(f"{how}: {refusal}")


def active() -> bool:
    """Whether this process's kernels run on the simulator."""
    return hasattr(ctypes.CDLL(None), "kernelproof_sim_take_findings")


@functools.cache
def _preloaded() -> Control:
    if not active():
        raise UsageError("this process was not started on the simulator")
    return Control(ctypes.CDLL(None))


def take_findings() -> list[Finding]:
    """Those since the last call. Work that nothing has waited for has not run yet."""
    return _preloaded().take_findings()


def take_launches() -> list[Launch]:
    """Those that ran since the last call, oldest first; at most the last 4096."""
    return _preloaded().take_launches()


def forbid(address: int, nbytes: int) -> None:
    """Makes a range inside an allocation out of bounds for kernels. Copies may still touch it.

    Like the two calls below, it first runs the work that is pending on that device.
    """
    _preloaded().change("forbid", address, nbytes)


def allow_all(address: int) -> None:
    """Lifts every `forbid` from the allocation that holds `address`."""
    _preloaded().change("allow_all", address, 1)


def mark_uninitialised(address: int, nbytes: int) -> None:
    """Makes a range count as never written. It keeps its bytes."""
    _preloaded().change("mark_uninitialised", address, nbytes)
