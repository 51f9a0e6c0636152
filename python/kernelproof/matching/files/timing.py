"""How long a call takes by the wall clock, with its launch."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelproof.matching.call import Call

_SAMPLES, _SAMPLE_SECONDS, _MOST_SECONDS = 9, 5e-3, 1.0


def milliseconds(function: Callable[..., Any], calls: Sequence[Call], device: Any) -> float:
    """The median of some batches. The calls take turns, so that none follows itself."""
    device = torch.device(device)
    wait = getattr(getattr(torch, device.type), "synchronize", lambda _: None)
    turn = 0

    def seconds(count: int) -> float:
        nonlocal turn
        wait(device)
        start = time.perf_counter()
        for turn in range(turn + 1, turn + 1 + count):  # noqa: B020
            call = calls[turn % len(calls)]
            function(*call.args, **call.kwargs)
        wait(device)
        return (time.perf_counter() - start) / count

    once = seconds(1)  # it may compile, or tune itself
    count = math.ceil(_SAMPLE_SECONDS / min(once, seconds(1)))
    samples: list[float] = []
    while len(samples) < _SAMPLES and sum(samples) * count < _MOST_SECONDS:
        samples.append(seconds(count))
    return 1e3 * statistics.median(samples)
