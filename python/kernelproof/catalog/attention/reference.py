"""Attention in float64, with its bound. docs/attention.md has the derivation.

The bound is written out, and is not `Approx`'s, which would count the error of a row's maximum in
each score, though it cancels, and would hold every score at once. This takes a few queries and keys
at a time, so its memory does not grow with the inputs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof.catalog.attention.masks import Sight
from kernelproof.numerics.expected import EPS32, TINY32, accumulated, product_roundings
from kernelproof.numerics.formats import Array, DType

_PIECE = 1 << 15  # elements of K or V that are decoded at once: they stay in the cache
_SCORES = 1 << 18  # that are held at once


@dataclass
class Rows:
    """What is known of each query and head. `out`, `error` and `bias_scale` have a last axis."""

    out: Array
    error: Array  # before the result is rounded
    bias_scale: Array
    lse: Array
    lse_error: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "Rows":
        return cls(*(np.zeros(each) for each in [shape] * 3 + [shape[:-1]] * 2))

    def put(self, where: tuple[int | slice, ...], part: "Rows") -> None:
        for name, whole in vars(self).items():
            whole[where] = getattr(part, name).reshape(whole[where].shape)


@dataclass(frozen=True)
class Sequence:
    """The bits of one sequence's inputs, each [tokens, heads, size]."""

    dtype: DType
    q: Array
    k: Array
    v: Array
    sight: Sight
    scale: float
    sink: Array | None = None  # [heads], in float64
    exists: Array | None = None  # [keys], false in a block that the cache lacks
    score: Callable[[Array, Array, float], Array] | None = None  # of q and k, in place of the exact
    cap: float = 0

    def seen_keys(self, sight: Sight) -> Array:
        return sight.keys if self.exists is None else sight.keys[self.exists[sight.keys]]


def _pieces(dtype: DType, bits: Array, keys: Array) -> Iterator[tuple[slice, Array]]:
    """Runs of `keys` with their rows of `bits`, as [heads, keys, size] in float64."""
    step = max(_PIECE // (bits.shape[1] * bits.shape[2]), 16)
    for start in range(0, len(keys), step):
        run = keys[start : start + step]
        rows = bits[run[0] : run[-1] + 1] if run[-1] - run[0] < len(run) else bits[run]
        yield slice(start, start + step), dtype.decode(rows.swapaxes(0, 1))


def _scores(s: Sequence, q: Array, heads: slice, keys: Array) -> tuple[Array, Array]:
    """The scores, [heads, rows, keys], and the sum of the magnitudes of each one's terms."""
    scores, sizes = np.empty((2, *q.shape[:2], len(keys)))
    scaled = q * s.scale
    magnitudes = np.abs(scaled)
    for run, k in _pieces(s.dtype, s.k[:, heads], keys):
        columns = k.swapaxes(1, 2)
        scores[..., run] = s.score(q, columns, s.scale) if s.score else scaled @ columns
        sizes[..., run] = magnitudes @ np.abs(k, out=k).swapaxes(1, 2)
    if s.cap:  # tanh passes an error on no larger, and adds 20 roundings of the cap
        sizes = np.where(np.isinf(scores), 0, sizes) + 20 * s.cap / (q.shape[-1] + 8)
        scores = s.cap * np.tanh(scores / s.cap)
    return scores, sizes


def _weighted(p: Array, v: Array, visible: Array) -> Array:
    """p @ v, in which a key that is not visible counts for nothing, whatever it holds."""
    total: Array = p @ v
    if np.isfinite(total).all():
        return total
    total = p @ np.where(np.isfinite(v), v, 0)
    for special, found in ((np.inf, v == np.inf), (-np.inf, v == -np.inf), (np.nan, np.isnan(v))):
        total += np.where(visible.astype(np.float64) @ found > 0, special, 0)
    return total


def _softmax(
    scores: Array, sizes: Array, visible: Array, sink: Array, head_size: int, dtype: DType
) -> tuple[Array, Array, Array, Array]:
    """The probabilities and lse, how far each probability may move, and how far their total may.

    It works in place, as fresh arrays of this size would take most of the time.
    """
    np.copyto(scores, -np.inf, where=~visible)
    np.copyto(sizes, 0, where=scores == -np.inf)
    top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sink)
    top[top == -np.inf] = 0
    p = np.exp(np.subtract(scores, top, out=scores), out=scores)
    total = p.sum(-1, keepdims=True) + np.exp(sink - top)
    lse = top + np.log(total)
    p /= np.where(total == 0, 1, total)

    # A probability moves by its score's error, by the long sums, and by its own rounding.
    in_sum, in_score = visible.sum(-1, keepdims=True), np.array(head_size)
    if dtype.itemsize == 2:
        in_sum, in_score = (product_roundings(terms, block=8) for terms in (in_sum, in_score))
    common = accumulated(in_sum + 32) + 4 * EPS32 * np.abs(top)
    moves = np.multiply(sizes, accumulated(in_score + 8), out=sizes)
    moves += common
    np.expm1(np.minimum(moves, 50, out=moves), out=moves)
    moves += dtype.unit_roundoff
    moves *= p
    np.add(moves, dtype.underflow + TINY32, out=moves, where=visible)
    of_sink = np.nan_to_num(np.exp(sink - lse) * (common + 4 * EPS32 * np.abs(sink)))
    return p, lse, moves, moves.sum(-1, keepdims=True) + of_sink


def _attend(s: Sequence, queries: slice, heads: slice, wants_bias: bool) -> Rows:
    """Arrays here are [KV heads, rows, ...], where a row is a query and a head of the group."""
    dtype, sight, group = s.dtype, s.sight[queries], s.q.shape[1] // s.k.shape[1]
    q = dtype.decode(s.q[queries, heads.start * group : heads.stop * group])
    count, size = len(q), q.shape[-1]
    q = q.reshape(count, -1, group, size).swapaxes(0, 1).reshape(-1, count * group, size)
    keys = s.seen_keys(sight)
    visible = np.repeat(sight.sees(keys), group, 0)
    seen = visible.sum(-1, keepdims=True)
    sink = np.full((*q.shape[:2], 1), -np.inf)
    if s.sink is not None:
        sink[..., 0] = np.tile(s.sink.reshape(-1, group)[heads], count)

    p, lse, moves, total_moves = _softmax(*_scores(s, q, heads, keys), visible, sink, size, dtype)
    reach = np.add(moves, p * dtype.unit_roundoff, out=moves)  # a split's result may be rounded too
    out, error, squares = np.zeros((3, *q.shape[:2], s.v.shape[-1]))
    for run, v in _pieces(dtype, s.v[:, heads], keys):
        out += _weighted(p[..., run], v, visible[:, run])
        v = np.abs(v, out=v)
        if not np.isfinite(v.max()):
            v[~np.isfinite(v)] = 0
        error += reach[..., run] @ v
        if wants_bias:
            squares += np.square(p[..., run]) @ np.square(v, out=v)

    # The total of the probabilities falls by at most this factor.
    least = np.maximum(1 - total_moves, np.exp(-total_moves) / 2)
    # Each product p·v may be flushed. The total that divides it is at least 1.
    error = (error + seen * TINY32 + np.abs(out) * total_moves) / least

    # One dominant key leaves the result beside a stored value, and long sums may drift either way.
    is_fair = (p.max(-1, keepdims=True, initial=0) < 0.9) & (seen * EPS32 < dtype.unit_roundoff / 2)
    bias_scale = np.sqrt(np.square(out) + squares) * (is_fair & wants_bias)
    lse_error = total_moves / least + 4 * EPS32 * np.abs(lse)
    parts = (out, error, bias_scale, lse, lse_error)
    return Rows(*(part.reshape(len(q), count, group, -1).swapaxes(0, 1) for part in parts))


def attend(s: Sequence, wants_bias: bool = False) -> Rows:
    """The result for one sequence, as [queries, heads, ...]."""
    (queries, q_heads, size), (keys, kv_heads, value_size) = s.q.shape, s.v.shape
    rows = Rows.zeros((queries, q_heads, value_size))
    if not rows.out.size:
        return rows
    group = q_heads // kv_heads
    per_query = group * max(keys, size, value_size)
    query_step = min(max(_SCORES // per_query, 1), queries, 256)
    head_step = max(min(_SCORES // (per_query * query_step), _PIECE // max(keys * size, 1)), 1)
    with np.errstate(all="ignore"):
        for head in range(0, kv_heads, head_step):
            for query in range(0, queries, query_step):
                some, heads = slice(query, query + query_step), slice(head, head + head_step)
                where = (some, slice(head * group, heads.stop * group))
                rows.put(where, _attend(s, some, heads, wants_bias))
    return rows
