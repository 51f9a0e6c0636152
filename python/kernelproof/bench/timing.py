"""Times several contenders in turns, so that a change in the machine's pace reaches them all."""

import gc
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelproof.device.base import Device
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Call, Goal, Limit, Workload

COLD_CACHES = 4  # a cold array is next used after this many times the cache's size has passed
IDLE_INSTRUCTIONS = 1 << 24

_LEAST_SAMPLES, _MOST_SAMPLES = 5, 21
_SAMPLE_SECONDS = 1e-3
_MOST_CALLS = 10_000


# Makes so many calls in turn, from the one at a given index, and returns the seconds they took.
Stopwatch = Callable[[int, int], float]


@dataclass(frozen=True)
class Yardstick:
    """A call that runs at one of the machine's limits."""

    limit: Limit
    stopwatch: Stopwatch
    work: int  # bytes read and written, or floating-point operations
    is_ceiling: bool = False  # nothing can be faster
    seconds: float = math.inf  # of a call, at the best rate that is already known


class Timer(ABC):
    """Times calls on one device, and measures that device's limits."""

    device: Device
    cache_bytes: int
    thread_counts: Sequence[int] = (0,)  # 0 where there is no such choice

    def use_threads(self, threads: int) -> None:  # noqa: B027
        """Applies to our kernels, the peers and the yardsticks alike."""

    def goal(self, workload: Workload) -> Goal:
        return workload.goal

    @abstractmethod
    def yardstick(self, limit: Limit, dtype: DType) -> Yardstick | None:
        """None if what is installed cannot measure this limit."""

    def metronome(self) -> Stopwatch | None:
        """Times IDLE_INSTRUCTIONS on each thread, to show when something else slowed the cores."""
        return None

    @abstractmethod
    def stopwatch(self, calls: Sequence[Call], is_peer: bool) -> Stopwatch: ...

    def for_us(self, value: Any) -> Any:
        """An argument as our kernels are timed on it."""
        return value

    @abstractmethod
    def for_peers(self, value: Any) -> Any:
        """An array as a torch tensor of the same memory. ImportError if there can be none."""

    def wait_for_peers(self) -> None:  # noqa: B027
        """Their work is on torch's stream, for which the device does not wait."""


def times_as_long(theirs: Sequence[float], ours: Sequence[float]) -> float:
    """The median over the rounds that both took part in: the pace may change after one stops."""
    return statistics.median(a / b for a, b in zip(theirs, ours, strict=False))


def interleave(stopwatches: Mapping[str, Stopwatch], seconds: float) -> dict[str, list[float]]:
    """Samples of the seconds that one call takes. Each contender gets about `seconds` in all."""
    turn = 0  # runs on from one contender to the next: they share the copies of the arguments

    def sample(name: str, count: int) -> float:
        nonlocal turn
        turn += count
        return stopwatches[name](turn - count, count) / count

    counts = {}
    for name in stopwatches:
        once = sample(name, 1)
        if once < _SAMPLE_SECONDS:  # the first of a short call is far slower than the rest
            once = sample(name, 8)
        counts[name] = min(math.ceil(_SAMPLE_SECONDS / max(once, 1e-9)), _MOST_CALLS)

    samples: dict[str, list[float]] = {name: [] for name in stopwatches}
    order = list(stopwatches)
    gc.disable()
    try:
        for done in range(_MOST_SAMPLES):
            for name in order:
                if done < _LEAST_SAMPLES or sum(samples[name]) * counts[name] < seconds:
                    samples[name].append(sample(name, counts[name]))
            order = order[1:] + order[:1]
    finally:
        gc.enable()
    return samples
