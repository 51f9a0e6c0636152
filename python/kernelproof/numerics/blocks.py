"""Runs a formula of many numpy steps a block at a time, so that the steps stay in the cache."""

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
Block = tuple[Any, ...]  # an index

_ELEMENTS = 1 << 16
_THREADS = min(len(os.sched_getaffinity(0)), 8)
_LEAST_FOR_A_THREAD = 4  # blocks


def _blocks(shape: tuple[int, ...], whole: int) -> Iterator[Block]:
    axis = max(len(shape) - whole, 0)
    while axis and math.prod(shape[axis - 1 :]) <= _ELEMENTS:
        axis -= 1
    if not axis:
        yield (...,)
        return
    step = max(_ELEMENTS // math.prod(shape[axis:]), 1)
    for outer in np.ndindex(shape[: axis - 1]):
        for start in range(0, shape[axis - 1], step):
            yield (*(slice(n, n + 1) for n in outer), slice(start, start + step))


def for_blocks(shape: tuple[int, ...], work: Callable[[Block], T], whole: int = 0) -> list[T]:
    """What `work` gives for each block of an array. The last `whole` axes are not divided."""
    blocks = list(_blocks(shape, whole))
    threads = max(min(_THREADS, len(blocks) // _LEAST_FOR_A_THREAD), 1)

    def share(number: int) -> list[T]:
        first, end = (len(blocks) * n // threads for n in (number, number + 1))
        with np.errstate(all="ignore"):
            return [work(block) for block in blocks[first:end]]

    if threads == 1:
        return share(0)
    with ThreadPoolExecutor(threads) as pool:
        return [each for done in pool.map(share, range(threads)) for each in done]


def first_of(block: Block, shape: tuple[int, ...]) -> int:
    """The flat index of its first element. The others follow it."""
    starts = () if block == (...,) else (each.start for each in block)
    return sum(start * math.prod(shape[axis + 1 :]) for axis, start in enumerate(starts))


def part(array: Any, block: Block) -> Any:
    """Of an array of the same rank that is broadcast over the blocks, or of a number."""
    if block == (...,) or not np.ndim(array):
        return array
    return array[
        tuple(at if n > 1 else slice(None) for at, n in zip(block, array.shape, strict=False))
    ]
