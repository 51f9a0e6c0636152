"""What a benchmark needs from the place where it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernelproof.device.base import Device
from kernelproof.numerics.formats import DType
from kernelproof.specs.operand import Operand
from kernelproof.specs.workload import Call, Goal, Limit, Workload

IDLE_INSTRUCTIONS = 1 << 24

# Makes so many calls in turn, from the one at a given index, and returns the seconds they took.
Stopwatch = Callable[[int, int], float]


@dataclass(frozen=True)
class Yardstick:
    """A call that runs at one of the machine's limits."""

    limit: Limit
    stopwatch: Stopwatch
    work: int  # bytes read and written, or floating-point operations


class Station(ABC):
    device: Device
    cache_bytes: int
    thread_counts: Sequence[int] = (0,)  # 0 where there is no such choice

    def use_threads(self, threads: int) -> None:  # noqa: B027
        """Applies to our kernels, the peers and the yardsticks alike."""

    @abstractmethod
    def goal(self, workload: Workload) -> Goal: ...

    @abstractmethod
    def yardstick(self, limit: Limit, dtype: DType) -> Yardstick | None:
        """None if what is installed cannot measure this limit."""

    def metronome(self) -> Stopwatch | None:
        """Times IDLE_INSTRUCTIONS on each thread, to show when something else slowed the cores."""
        return None

    @abstractmethod
    def stopwatch(self, calls: Sequence[Call], is_peer: bool) -> Stopwatch: ...

    @abstractmethod
    def for_us(self, value: Any) -> Any:
        """An argument as our kernels are timed on it."""

    @abstractmethod
    def for_peers(self, value: Any) -> Any:
        """An array as a torch tensor of the same memory. ImportError if there can be none."""

    @abstractmethod
    def run(self, call: Call, is_peer: bool) -> Any:
        """Returns the call's result once its work is done."""

    def fetch(self, array: Any) -> Operand:
        """An array that a call returned."""
        if not hasattr(array, "is_cuda"):
            return Operand(*self.device.fetch(array))
        from kernelproof.impls.foreign.tensors import Tensors

        return Operand(*Tensors(array.device).fetch(array))
