"""The tiled online softmax, with each step open to replacement. Arrays are [heads, rows, ...]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs.faults import Rounding, pairwise_sum, unrounded


class State(NamedTuple):
    top: Array
    total: Array
    sums: Array


def shift_for(top: Array) -> Array:
    return np.where(top == -np.inf, np.float32(0), top)


def in_splits_of(length: int) -> Callable[[int], list[slice]]:
    return lambda keys: [slice(start, start + length) for start in range(0, max(keys, 1), length)]


_USUAL_SPLITS = in_splits_of(512)


@dataclass(frozen=True)
class Softmax:
    tile: int = 128
    splits: Callable[[int], list[slice]] = _USUAL_SPLITS
    first_top: float = -np.inf
    next_top: Callable[[Array, Array], Array] = np.maximum  # of the old one and the tile's
    shift: Callable[[Array], Array] = shift_for
    exp: Callable[[Array], Array] = np.exp
    round_weights: Rounding = unrounded
    totals_rounded_weights: bool = False
    rescale_total: Rounding = unrounded  # each takes the factor, and gives the one that is used
    rescale_sums: Rounding = unrounded
    round_total: Rounding = unrounded
    round_sums: Rounding = unrounded
    round_split: Rounding = unrounded  # its normalised result
    round_split_top: Rounding = unrounded
    merge_shift: Callable[[Array], Array] = shift_for

    def over(self, scores: Array, v: Array, dtype: Any, start: State | None = None) -> State:
        """The state after all the keys. Each split begins from `start`."""
        states = [
            self._tiles(scores[..., s], v[:, s], dtype, start) for s in self.splits(v.shape[1])
        ]
        return states[0] if len(states) == 1 else self._merged(states, dtype)

    def _tiles(self, scores: Array, v: Array, dtype: Any, start: State | None) -> State:
        zeros = np.zeros((*scores.shape[:2], 1), np.float32)
        top, total, sums = start or (zeros + np.float32(self.first_top), zeros, zeros)
        sums = np.broadcast_to(sums, (*scores.shape[:2], v.shape[-1]))
        for first in range(0, v.shape[1], self.tile):
            tile = slice(first, first + self.tile)
            new_top = self.next_top(top, scores[..., tile].max(-1, keepdims=True))
            shift = self.shift(new_top)
            exact, factor = self.exp(scores[..., tile] - shift), self.exp(top - shift)
            weights = self.round_weights(exact, dtype)
            added = pairwise_sum(weights if self.totals_rounded_weights else exact)
            total = self.round_total(total * self.rescale_total(factor, dtype) + added, dtype)
            sums = sums * self.rescale_sums(factor, dtype) + weights @ v[:, tile]
            top, sums = new_top, self.round_sums(sums, dtype)
        return State(top, total, sums)

    def _merged(self, states: list[State], dtype: Any) -> State:
        tops, totals, sums = (np.stack(parts) for parts in zip(*states, strict=True))
        tops = self.round_split_top(tops, dtype)
        results = self.round_split(sums / np.where(totals == 0, np.float32(1), totals), dtype)
        top = tops.max(0)
        weights = totals * self.exp(tops - self.merge_shift(top))
        return State(top, weights.sum(0), (weights * results).sum(0))
