"""Packed sequences, each with a slot in a pool of states."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs.operand import Operand

# Of the sequences, given the longest's. That one is never first, where a bug would favour it.
LENGTHS = {
    "one": lambda most: [most],
    "equal": lambda most: [most] * 3,
    "ragged": lambda most: [(most + 2) // 3, most, 1, min(most, 2)],
    "with-empty": lambda most: [0, most, 0, (most + 1) // 2],
    "many": lambda most: [1 + n * 5 % min(most, 7) for n in range(33)] + [most],
}


def runs(starts: Any, count: int, tokens: int) -> Iterator[slice]:
    """Without `starts`, `count` sequences share the tokens."""
    edges = np.arange(count + 1) * (tokens // max(count, 1)) if starts is None else starts
    return (slice(*np.clip(edges[n : n + 2], 0, tokens)) for n in range(len(edges) - 1))


def slots_in(pool: Operand, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Distinct ones, and never the last, where a slot of -1 would land."""
    places = rng.permutation(len(pool.bits) - 1)[: int(np.prod(shape))]
    return pool.past_gap(places).reshape(shape)
