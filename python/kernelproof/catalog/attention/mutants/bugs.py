"""Planted bugs in the mathematics, which either op could have."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.catalog.attention.mutants.model import Call, Flash, Mask, log_total
from kernelproof.catalog.attention.mutants.softmax import Softmax, in_splits_of
from kernelproof.numerics.formats import Array
from kernelproof.specs.faults import fp32, nearest, through_fp16, truncated


def _dropping(is_dropped: Callable[[Call, Array, Array], Any]) -> Flash:
    return Flash(Mask(kept=lambda c, query, key: np.logical_not(is_dropped(c, query, key))))


def _softmax(**steps: Any) -> Flash:
    return Flash(softmax=Softmax(**steps))


def _one(factor: Array, dtype: Any) -> Array:
    return np.ones_like(factor)


def _interleaving_heads(c: Call) -> Call:
    order = np.arange(c.q.shape[1]) % c.k.shape[1]
    return replace(c, k=c.k[:, order], v=c.v[:, order])


def _shifting_heads(c: Call) -> Call:
    group = c.q.shape[1] // c.k.shape[1]
    order = np.minimum(np.arange(c.q.shape[1]) >> (group.bit_length() - 1), c.k.shape[1] - 1)
    return replace(c, k=c.k[:, order], v=c.v[:, order]) if group < 64 else c


def _whole_vectors_of_q(c: Call) -> Call:
    size = c.q.shape[-1]
    return replace(c, q=np.where(np.arange(size) < size // 16 * 16, c.q, c.q.dtype.type(0)))


def _to_ten_bits(values: Array, dtype: Any) -> Array:
    bits = np.ascontiguousarray(values).view(np.uint32)
    rounded: Array = ((bits + 0x1000) & 0xFFFFE000).view(np.float32)
    return np.where(np.isnan(values), values, rounded)


def _cheap_exp(x: Array) -> Array:
    """A parabola between the powers of two, right to 0.3%."""
    whole, fraction = np.divmod(np.maximum(x * np.float32(1.442695), -200), np.float32(1))
    return fp32(np.exp2(whole) * (1 + fraction * (0.6565 + 0.3435 * fraction)))


BUGS = {
    # The mask.
    "hides the diagonal": Flash(Mask(in_past=lambda key, place: key < place)),
    "sees one key ahead": Flash(Mask(in_past=lambda key, place: key <= place + 1)),
    "sees ahead at the start of a tile": Flash(
        Mask(in_past=lambda key, place: key <= place + (place % 64 == 63))
    ),
    "aligns every mask top-left": Flash(Mask(place=lambda c, query: query)),
    "aligns every mask bottom-right": Flash(Mask(place=lambda c, i: i + len(c.k) - len(c.q))),
    "clamps the offset at 0": Flash(
        Mask(place=lambda c, i: i + (c.mask != "causal_top_left") * max(len(c.k) - len(c.q), 0))
    ),
    "places queries by the longest sequence": Flash(
        Mask(place=lambda c, i: i + (c.mask != "causal_top_left") * (c.most_keys - len(c.q)))
    ),
    "drops the mask for up to 8 queries": Flash(
        edit=lambda c: replace(c, mask="none") if len(c.q) <= 8 and c.mask == "causal" else c
    ),
    "window one too long": Flash(Mask(in_window=lambda key, place, size: key >= place - size)),
    "window one too short": Flash(Mask(in_window=lambda key, place, n: key > place - n + 1)),
    "window limits the future too": Flash(Mask(in_window=lambda key, p, n: abs(key - p) < n)),
    "window only under a mask": Flash(
        edit=lambda c: replace(c, window=c.window * (c.mask != "none"))
    ),
    "window of the last query for all": Flash(
        Mask(in_window=lambda key, place, size: key > place[-1:] - size)
    ),
    "prefix one too long": Flash(Mask(in_prefix=lambda key, _, size: key < size + (size > 0))),
    "prefix one too short": Flash(Mask(in_prefix=lambda key, _, size: key < size - 1)),
    "prefix obeys the causal mask": Flash(Mask(in_prefix=lambda key, p, n: (key < n) & (key <= p))),
    "skips prefix tiles before the window": Flash(
        Mask(in_prefix=lambda key, place, size: key < min(size, 64))
    ),
    # The keys, the heads and the scale.
    "drops the last of over 1024 keys": _dropping(
        lambda c, _, key: (key == len(c.k) - 1) & (key >= 1024)
    ),
    "drops the last key after whole tiles": _dropping(
        lambda c, _, k: (k == len(c.k) - 1) & (k % 128 == 0) & (k > 0)
    ),
    "drops key 4096": _dropping(lambda c, _, key: key == 4096),
    "drops key 2731 of over 8192": _dropping(lambda c, _, key: (key == 2731) & (len(c.k) > 8192)),
    "drops a key in query 128": _dropping(lambda c, query, key: (query == 128) & (key == 64)),
    "drops a key for 257 to 511 keys": _dropping(lambda c, _, key: (key == 256) & (len(c.k) < 512)),
    "splits overlap by a key": _softmax(
        splits=lambda n: [slice(start, start + 513) for start in range(0, max(n, 1), 512)]
    ),
    "splits lose the remainder": _softmax(
        splits=lambda n: (
            [slice(i * (n // 4), (i + 1) * (n // 4)) for i in range(4)] if n > 2048 else [slice(n)]
        )
    ),
    "merges at most 16 splits": _softmax(splits=lambda keys: in_splits_of(512)(keys)[:16]),
    "heads interleaved in place of grouped": Flash(edit=_interleaving_heads),
    "group size taken for a power of two": Flash(edit=_shifting_heads),
    "drops the last 8 columns of q": Flash(
        edit=lambda c: _whole_vectors_of_q(c) if c.q.shape[-1] > 64 else c
    ),
    "ignores the scale": Flash(edit=lambda c: replace(c, scale=None)),
    "scale of 0 taken for none": Flash(edit=lambda c: replace(c, scale=c.scale or None)),
    "default scale from the size of v": Flash(default_scale=lambda c: c.v.shape[-1] ** -0.5),
    "default scale from the padded size": Flash(
        default_scale=lambda c: (-(-c.q.shape[-1] // 32) * 32) ** -0.5
    ),
    # The online softmax.
    "subtracts no maximum": _softmax(first_top=0, next_top=lambda old, new: old),
    "maximum starts at 0": _softmax(first_top=0),
    "maximum starts at -50000": _softmax(first_top=-5e4),
    "keeps the first tile's maximum": _softmax(
        next_top=lambda old, new: np.where(old > -np.inf, old, new)
    ),
    "takes each tile's own maximum": _softmax(
        next_top=lambda old, new: np.where(new > -np.inf, new, old)
    ),
    "does not rescale the sums": _softmax(rescale_sums=_one),
    "does not rescale the total": _softmax(rescale_total=_one),
    "skips a rescale by over 0.9": _softmax(
        rescale_sums=lambda f, _: np.where(f > 0.9, np.float32(1), f)
    ),
    "subtracts -inf in a hidden tile": _softmax(shift=lambda top: top),
    "subtracts -inf when it merges": _softmax(
        merge_shift=lambda top: top, splits=lambda n: [slice(n // 2), slice(n // 2, n)]
    ),
    "merges without the maxima": _softmax(
        round_split_top=lambda tops, _: np.broadcast_to(tops.max(0), tops.shape)
    ),
    "drops weights below 2^-14": _softmax(round_weights=lambda p, _: p * (p >= 2.0**-14)),
    "hides with -10000": Flash(hide=lambda scores: np.float32(-1e4)),
    "hides with the lowest float": Flash(hide=lambda scores: np.finfo(np.float32).min),
    "divides 0 by 0": Flash(divisor=lambda total: total),
    "adds 1e-3 to the total": Flash(divisor=lambda total: total + np.float32(1e-3)),
    # Precision.
    "16-bit scores": Flash(round_scores=nearest),
    "16-bit scaled q": Flash(round_scaled_q=nearest),
    "10-bit operands in fp32": Flash(round_operands=_to_ten_bits),
    "operands pass through fp16": Flash(round_operands=through_fp16),
    "16-bit sums": _softmax(tile=16, round_sums=nearest),
    "16-bit sums, rounded every 64 keys": _softmax(
        tile=64, splits=in_splits_of(1 << 30), round_sums=nearest
    ),
    "16-bit total": _softmax(tile=16, round_total=nearest),
    "16-bit maxima of splits": _softmax(round_split_top=nearest),
    "fp16 weights for every type": _softmax(round_weights=through_fp16),
    "truncates the weights": _softmax(round_weights=truncated),
    "truncates the result": Flash(round_result=truncated),
    "truncates the reciprocal": Flash(round_factor=truncated),
    "exponential right to 0.3%": _softmax(exp=_cheap_exp),
    # The sink and lse.
    "ignores the sink": Flash(edit=lambda c: replace(c, sink=None)),
    "scales the sink": Flash(sink_logit=lambda sink, scale: sink * np.float32(scale)),
    "sink left in base e": Flash(sink_logit=lambda sink, _: sink * np.float32(np.log(2))),
    "sink of 0 taken for none": Flash(sink_logit=lambda s, _: np.where(s == 0, -np.inf, s)),
    "sink of the first sequence for all": Flash(edit=lambda c: replace(c, index=0)),
    "sink in every split": Flash(sink_in_each_split=True),
    "sink outside the maximum": Flash(top_with_sink=lambda top, s: np.where(top > -np.inf, top, s)),
    "lse without the sink": Flash(lse=lambda whole, keys, _: log_total(keys)),
    "lse in base 2": Flash(lse=lambda whole, keys, _: log_total(whole) * np.float32(1.442695)),
    "lse in 16 bits": Flash(lse=lambda whole, keys, dtype: nearest(log_total(whole), dtype)),
    "lse finite where nothing is seen": Flash(lse=lambda s, *_: np.maximum(log_total(s), -1e30)),
    "lse +inf where nothing is seen": Flash(
        lse=lambda s, *_: np.where(s.total == 0, np.inf, log_total(s))
    ),
}
