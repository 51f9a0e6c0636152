"""The gated delta rule in float64, with its bound. docs/models.md has the derivation.

An element-wise bound would grow by up to twice each token, so each column's error is bounded in the
2-norm, in which a step does not grow it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof.numerics.expected import EPS32, TINY32, accumulated, product_roundings
from kernelproof.numerics.formats import Array

CHUNK, LONGEST_CHUNK = 64, 128
L2_EPS = 1e-6
DEVIATIONS = 5  # in roundings of the terms' root sum of squares


def l2_normalised(x: Array) -> Array:
    unit: Array = x / np.sqrt((x * x).sum(-1, keepdims=True) + x.dtype.type(L2_EPS))
    return unit


@dataclass
class Step:
    out: Array  # [heads, V]
    out_error: Array
    state: Array  # [heads, K, V]
    state_error: Array


def _dot(vector: Array, state: Array) -> Array:
    product: Array = (vector[:, None] @ state)[:, 0]
    return product


def _norm(x: Array, axis: int = 1) -> Array:
    norm: Array = np.sqrt((x * x).sum(axis, keepdims=x.ndim == 2))
    return norm


class _Roundings:
    """The likely errors of a chunked kernel that rounds its factors to 16 bits. They are
    independent, and their worst case would be as large as the result.

    Rounding x changes it by at most `unit · max(|x|, least)`, where `least` is the least normal
    number. So the square of each rounded value, change or element of the state gains `least²`. So
    does each entry of a chunk's tables, which multiply its changes and what its tokens miss, and
    each element of q or k times a decay, which multiplies the state or the changes.
    """

    def __init__(self, state: Array, unit: float, least: float, scale: float) -> None:
        self.unit, self.floor = unit, least**2
        self.floor_of_reads = self.floor * max(scale**2, 1)  # q · k may be scaled once rounded
        self.squares = state * state  # of the terms that each element is the sum of
        # Of each column's errors, which lie along the keys.
        self.energy: Array = np.zeros(state.shape[::2])
        self.spread = np.zeros((*state.shape[:2], state.shape[1]))  # of those keys
        self.start_chunk()

    def start_chunk(self) -> None:
        """The sums of squares of what such factors multiply, in each column. None decays."""
        self.changes, self.misses, self.held = (np.zeros_like(self.energy) for _ in range(3))

    def take(self, decay: Array, k: Array, beta: Array, v: Array, change: Array) -> None:
        self.held = np.maximum(self.held, self.squares.sum(1))  # a shorter chunk may start here
        self.squares *= decay[..., None] ** 2
        missing = v**2 + self.floor + _dot(k * k, self.squares + self.floor)
        self.changes, self.misses = self.changes + change**2, self.misses + missing
        terms = beta**2 * (missing + self.floor * self.changes) + 2 * change**2
        terms += self.floor * (2 + self.misses + self.held)
        self.squares += (k * k)[..., None] * (change**2)[:, None]
        self.energy = self.energy * decay**2 + terms * _norm(k) ** 2
        self.spread *= decay[..., None] ** 2
        self.spread += k[..., None] * (k * np.nan_to_num(terms).mean(-1)[:, None])[:, None]

    def _bound(self, squares: Array, along: Array, energy: Array) -> Array:
        total = np.einsum("hii->h", self.spread).reshape(-1, *[1] * (along.ndim - 1))
        bound: Array = (
            DEVIATIONS * self.unit * np.sqrt(squares + np.nan_to_num(along / total) * energy)
        )
        return bound

    def of_out(self, q: Array) -> Array:
        along = np.abs((_dot(q, self.spread) * q).sum(-1, keepdims=True))
        squares = _dot(q * q, self.squares + self.floor)
        squares += self.floor_of_reads * (self.changes + self.held)
        return self._bound(squares, along, self.energy)

    def of_state(self) -> Array:
        along = np.einsum("hii->hi", self.spread)[..., None]
        squares = self.squares + self.floor * (1 + self.changes[:, None])
        return self._bound(squares, along, self.energy[:, None])


def follow(
    q: Array,
    k: Array,
    v: Array,
    g: Array,
    beta: Array,
    state: Array,
    normalises: bool,
    chunked: float,
    narrowed: float = 0,
    least: float = 0,
    scale: float = 1,
) -> Iterator[Step]:
    """Arrays are [tokens, heads, ...], and q is times `scale`. `chunked` is 0 for the recurrence,
    and for the chunked form the unit roundoff of its factors. `narrowed` is the unit roundoff of a
    kernel that stores q and k once they are normalised, which adds to each element's relative
    error. `least` is the factors' least normal number."""
    size = k.shape[-1]
    of_vector = (size / 2 + 12 if normalises else 2) * EPS32 + narrowed * normalises
    of_sum = accumulated(product_roundings(size + CHUNK) if chunked else size) + of_vector
    error = np.zeros(state.shape[::2])
    likely = _Roundings(state, chunked, least, scale) if chunked > EPS32 else None
    for t in range(len(q)):
        # A chunk's decays are differences of running sums.
        first = t // CHUNK * CHUNK
        logs = np.abs(g[first : first + CHUNK]).sum(0) * 8 if chunked else np.abs(g[t]) * 2
        decay, strength, length = np.exp(g[t])[:, None], beta[t][:, None], _norm(k[t])
        state = state * decay[..., None]
        recalled = _dot(k[t], state)
        change = strength * (v[t] - recalled)
        of_change = of_sum * _dot(np.abs(k[t]), np.abs(state)) + 4 * EPS32 * np.abs(v[t])
        error = error * decay + _norm(state) * (12 + np.nan_to_num(logs, posinf=0)[:, None]) * EPS32
        error *= np.maximum(np.abs(1 - strength * length**2), 1)
        error += length * (np.abs(strength) * of_change + np.abs(change) * (of_vector + 4 * EPS32))
        error += size * TINY32
        state = state + k[t][..., None] * change[:, None]

        out_error = _norm(q[t]) * error + of_sum * _dot(np.abs(q[t]), np.abs(state))
        state_error = error[:, None]
        if likely:
            if t % LONGEST_CHUNK == 0:
                likely.start_chunk()
            likely.take(decay, k[t], strength, v[t], change)
            out_error += likely.of_out(q[t])
            state_error = state_error + likely.of_state() if t == len(q) - 1 else state_error
        yield Step(_dot(q[t], state), out_error, state, state_error)
