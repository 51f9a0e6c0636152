"""A few elements from all over an array, the same in every array of its size."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from kernelproof.numerics.formats import Array


@lru_cache(maxsize=64)
def places_in(size: int, count: int) -> Array:
    if size <= count:
        return np.arange(size)
    return (np.arange(count) * ((math.sqrt(5) - 1) / 2) % 1 * size).astype(np.intp)


def sample_of(array: Array, count: int = 4096) -> Array:
    found: Array = array.flat[places_in(array.size, count)]
    return found


def neighbours_in(array: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """For each axis of several elements: a sample, and the elements that follow those along it."""
    for axis, size in enumerate(array.shape):
        if size > 1:
            places = list(np.unravel_index(places_in(array.size, count), array.shape))
            own, places[axis] = array[tuple(places)], (places[axis] + 1) % size
            yield own, array[tuple(places)]
