"""Both ops on numpy arrays, with each step open to replacement."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.catalog.attention.mutants.softmax import Softmax, State, shift_for
from kernelproof.numerics.formats import Array
from kernelproof.specs.faults import Rounding, fp32, nearest, unrounded


@dataclass(frozen=True)
class Call:
    """One sequence of a call. Arrays are [tokens, heads, size]."""

    index: int
    out: Array
    q: Array
    k: Array
    v: Array
    scale: float | None
    mask: str
    window: int
    prefix: int
    sink: Array | None
    lse: Array | None
    most_keys: int  # that any sequence has room for
    exists: Array | None = None
    softcap: float | None = None


def place_of(c: Call, query: Array) -> Array:
    return query + (0 if c.mask == "causal_top_left" else len(c.k) - len(c.q))


@dataclass(frozen=True)
class Mask:
    place: Callable[[Call, Array], Array] = place_of
    in_past: Callable[[Array, Array], Array] = lambda key, place: key <= place
    in_window: Callable[[Array, Array, int], Array] = lambda key, place, size: key > place - size
    in_prefix: Callable[[Array, Array, int], Array] = lambda key, place, size: key < size
    kept: Callable[[Call, Array, Array], Any] = lambda c, query, key: True

    def of(self, c: Call) -> Array:
        """[queries, keys], true where the key is visible."""
        query, key = np.arange(len(c.q))[:, None], np.arange(len(c.k))
        place = self.place(c, query)
        visible = np.ones((len(c.q), len(c.k)), bool)
        if c.mask != "none":
            visible &= self.in_past(key, place)
        if c.window:
            visible &= self.in_window(key, place, c.window)
        visible |= self.in_prefix(key, place, c.prefix)
        visible &= self.kept(c, query, key)
        return visible if c.exists is None else visible & c.exists


@dataclass(frozen=True)
class Flash:
    mask: Mask = field(default_factory=Mask)
    softmax: Softmax = field(default_factory=Softmax)
    edit: Callable[[Call], Call] = lambda call: call
    default_scale: Callable[[Call], float] = lambda c: c.q.shape[-1] ** -0.5
    round_scaled_q: Rounding | None = None  # with None, the scale is applied to the scores
    round_operands: Rounding = unrounded
    round_scores: Rounding = unrounded
    capped: Callable[[Array, float], Array] = lambda scores, cap: cap * np.tanh(scores / cap)
    caps_after_masking: bool = False
    cache_scales: Callable[[float, float], tuple[float, float]] = lambda of_k, of_v: (of_k, of_v)
    hide: Callable[[Array], Any] = lambda scores: np.float32(-np.inf)
    sink_logit: Callable[[Array, float], Array] = lambda sink, scale: sink
    top_with_sink: Callable[[Array, Array], Array] = np.maximum
    sink_in_each_split: bool = False
    divisor: Callable[[Array], Array] = lambda total: np.where(total == 0, np.float32(1), total)
    round_factor: Rounding = unrounded
    round_result: Rounding = nearest
    lse: Callable[[State, State, Any], Array] = lambda with_sink, _, dtype: log_total(with_sink)

    # Where the keys lie.
    length: Callable[[Array, int], int] = lambda kv_lens, sequence: int(kv_lens[sequence])
    read_past_end: int = 1  # V is read up to a multiple of this, and weighted by 0
    skips_unseen: bool = True  # else a value that no query sees is weighted by 0
    # Of the table, the sequence, its keys and the block size.
    block_of: Callable[[Array, int, Array, int], Array] = lambda t, b, keys, n: t[b, keys // n]
    slot_of: Callable[[Array, int], Array] = lambda keys, block_size: keys % block_size

    def _scores(self, c: Call, q: Array, k: Array, scale: float, visible: Array) -> Array:
        q, k = self.round_operands(q, c.q.dtype), self.round_operands(k, c.q.dtype)
        if self.round_scaled_q:
            scores = self.round_scaled_q(q * np.float32(scale), c.q.dtype) @ k.swapaxes(1, 2)
        else:
            scores = q @ k.swapaxes(1, 2) * np.float32(scale)
        visible = np.repeat(visible, c.q.shape[1] // c.k.shape[1], 0)
        if c.softcap and self.caps_after_masking:
            return self.capped(np.where(visible, scores, self.hide(scores)), c.softcap)
        scores = self.capped(scores, c.softcap) if c.softcap else scores
        return np.where(visible, self.round_scores(scores, c.q.dtype), self.hide(scores))

    def _sequence(self, call: Call) -> None:
        c = self.edit(call)
        if not c.out.size:
            return
        (queries, _, size), kv_heads, dtype = c.q.shape, c.k.shape[1], c.q.dtype
        scale = self.default_scale(c) if c.scale is None else c.scale
        q = (
            fp32(c.q)
            .reshape(queries, kv_heads, -1, size)
            .swapaxes(0, 1)
            .reshape(kv_heads, -1, size)
        )
        k, v = fp32(c.k).swapaxes(0, 1), fp32(c.v).swapaxes(0, 1)
        sink = np.full((*q.shape[:2], 1), -np.inf, np.float32)
        if c.sink is not None:
            logits = self.sink_logit(c.sink[c.index] if c.sink.ndim == 2 else c.sink, scale)
            sink[..., 0] = np.tile(logits.reshape(kv_heads, -1), queries)

        start = None
        if self.sink_in_each_split:
            start = State(sink, fp32(sink > -np.inf), np.zeros_like(sink))
            sink = np.full_like(sink, -np.inf)
        visible = self.mask.of(c)
        if self.skips_unseen:
            v[:, : len(c.k)][:, ~visible.any(0)] = 0
        scores = self._scores(c, q, k, scale, visible)
        keys = self.softmax.over(scores, v[:, : len(c.k)], dtype, start)
        top = self.top_with_sink(keys.top, sink)
        weight = np.exp(keys.top - shift_for(top))
        whole = State(top, keys.total * weight + np.exp(sink - shift_for(top)), keys.sums * weight)
        out = whole.sums * self.round_factor(1 / self.divisor(whole.total), dtype)
        out += (0 * v[:, len(c.k) :]).sum(1, keepdims=True)

        for to, rows in (
            (c.out, self.round_result(out, dtype)),
            (c.lse, self.lse(whole, keys, dtype)),
        ):
            if to is not None:
                by_query = rows.reshape(kv_heads, queries, -1).swapaxes(0, 1)
                to[...] = by_query.reshape(to.shape)

    def _lengths(self, kv_lens: Array, sequence: int, most: int) -> tuple[int, int]:
        """How many keys the sequence has, and how many values are read."""
        keys = min(max(self.length(kv_lens, sequence), 0), most)
        return keys, min(-(-keys // self.read_past_end) * self.read_past_end, most)

    def contiguous(
        self,
        out: Array,
        q: Array,
        k: Array,
        v: Array,
        scale: float | None = None,
        mask: str = "none",
        window: int = 0,
        prefix: int = 0,
        sink: Array | None = None,
        lse: Array | None = None,
        kv_lens: Array | None = None,
        softcap: float | None = None,
    ) -> None:
        most = k.shape[1]
        for b in range(len(q)):
            keys, values = (most, most) if kv_lens is None else self._lengths(kv_lens, b, most)
            arrays = out[b], q[b], k[b, :keys], v[b, :values]
            logs = None if lse is None else lse[b]
            self._sequence(
                Call(b, *arrays, scale, mask, window, prefix, sink, logs, most, None, softcap)
            )

    def paged(
        self,
        out: Array,
        q: Array,
        key_cache: Array,
        value_cache: Array,
        block_table: Array,
        kv_lens: Array,
        q_starts: Array | None = None,
        scale: float | None = None,
        mask: str = "causal",
        window: int = 0,
        prefix: int = 0,
        sink: Array | None = None,
        lse: Array | None = None,
        softcap: float | None = None,
        k_scale: float = 1.0,
        v_scale: float = 1.0,
    ) -> None:
        blocks, block_size = key_cache.shape[:2]
        most = block_table.shape[1] * block_size
        starts = np.arange(len(q) + 1) if q_starts is None else q_starts
        for b in range(len(block_table)):
            keys, values = self._lengths(kv_lens, b, most)
            block = self.block_of(block_table, b, np.arange(values), block_size)
            exists = (block >= 0) & (block < blocks)
            at = block * exists, self.slot_of(np.arange(values), block_size)
            k, v = key_cache[at][:keys], value_cache[at]
            v[~exists] = 0
            if k.dtype != q.dtype:
                k, v = (
                    fp32(x) * s
                    for x, s in zip((k, v), self.cache_scales(k_scale, v_scale), strict=True)
                )
            tokens = slice(starts[b], starts[b + 1])
            options = scale, mask, window, prefix, sink, None if lse is None else lse[tokens]
            self._sequence(
                Call(b, out[tokens], q[tokens], k, v, *options, most, exists[:keys], softcap)
            )


def log_total(state: State) -> Array:
    logarithm: Array = state.top + np.log(state.total)
    return logarithm
