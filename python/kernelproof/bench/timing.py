"""Times several contenders in turns, so that a change in the machine's pace reaches them all."""

import gc
import math
import statistics
from collections.abc import Mapping, Sequence

from kernelproof.bench.station import Stopwatch

COLD_CACHES = 4  # a cold array is next used after this many times the cache's size has passed

_LEAST_SAMPLES, _MOST_SAMPLES = 5, 21
_SAMPLE_SECONDS = 1e-3
_MOST_CALLS = 10_000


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
            order.append(order.pop(0))
    finally:
        gc.enable()
    return samples
