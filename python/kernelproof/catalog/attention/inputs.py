"""The arguments of the two ops. All that a call must not read holds NaN."""

import numpy as np

from kernelproof.catalog.attention.data import KINDS, Draft
from kernelproof.catalog.attention.problem import Problem
from kernelproof.numerics.formats import FP8, FP32, INT32, INT64, Array, DType
from kernelproof.specs.kinds import normal
from kernelproof.specs.operand import OMITTED, Operand, read, row_major, written
from kernelproof.specs.spec import Arguments

_MOST_EDITED = 64  # sequences; those of a larger batch keep their normal data
_FINITE_PADDING = 256.0  # for values. Their keys stay normal, so that a kernel would weigh them


def _qkv(
    p: Problem, dtype: DType, rng: np.random.Generator, is_paged: bool, padding: float = np.nan
) -> list[Array]:
    """Each [batch, tokens, heads, size], as long as the longest sequence."""
    arrays = []
    for tokens, heads, size in (
        (p.queries, p.heads, p.head_size),
        (p.keys, p.kv_heads, p.head_size),
        (p.keys, p.kv_heads, p.out_size),
    ):
        if p.storage == "head-major":  # as it will lie in memory, so that no copy transposes
            arrays.append(normal(rng, (p.batch, heads, tokens, size), dtype).swapaxes(1, 2))
        else:
            arrays.append(normal(rng, (p.batch, tokens, heads, size), dtype))
    q, k, v = arrays
    if p.storage == "v-in-k":
        v = k[..., : p.out_size]

    scale = p.head_size**-0.5 if p.scale is None else p.scale
    default_mask, evicted_in = ("causal", p.block_size) if is_paged else ("none", 1)
    for b in range(min(p.batch, _MOST_EDITED)):
        sight, keys = p.sight(b, default_mask), p.key_count(b)
        draft = Draft(rng, dtype, q[b, : p.query_count(b)], k[b, :keys], v[b, :keys], sight, scale)
        if draft.q.size and len(sight.keys) and scale:
            draft.multiply(draft.q, 1 / (abs(scale) * p.head_size**0.5))
            KINDS[p.data](draft)
        unread = np.arange(p.keys) >= keys
        if p.evicted:
            unread |= ~np.isin(np.arange(p.keys) // evicted_in, sight.keys // evicted_in)
        v[b, unread] = dtype.encode(padding)
        if np.isnan(padding):
            k[b, unread] = dtype.encode(padding)
    return [q, k, v]


def _sink(p: Problem, rng: np.random.Generator) -> Operand:
    """Mostly as heavy as all the keys together. 0 is a logit like any other, and -inf is none."""
    shape = (p.batch, p.heads) if p.sink == "sequences" else (p.heads,)
    logits = np.log(min(p.keys, p.window or p.keys) + 1) + rng.uniform(0, 3, shape)
    for start, logit in ((1, 0), (3, -np.inf), (5, 120)) if p.heads > 1 else ():
        logits.reshape(-1)[start::7] = logit
    return read(FP32, logits)


def _options(p: Problem, rng: np.random.Generator, out: Operand) -> Arguments:
    return {
        "scale": OMITTED if p.scale is None else p.scale,
        "mask": p.mask or OMITTED,
        "window": p.window or OMITTED,
        "prefix": p.prefix or OMITTED,
        "sink": _sink(p, rng) if p.sink else OMITTED,
        "lse": written(FP32, out.shape[:-1]) if p.lse else OMITTED,
    }


def _in_order(operand: Operand, order: tuple[int, ...]) -> None:
    """Lays the axes out in this order, outermost first."""
    strides = row_major(tuple(operand.shape[axis] for axis in order))
    operand.strides = tuple(strides[order.index(axis)] for axis in range(len(order)))


def _interleave(operands: list[Operand], axis: int) -> None:
    """Makes them slices of one array along an axis, as a fused projection or cache gives them."""
    shape = list(operands[0].shape)
    shape[axis] = sum(operand.shape[axis] for operand in operands)
    strides, start = row_major(tuple(shape)), 0
    for operand in operands:
        operand.buffer, operand.strides, operand.offset = "fused", strides, start * strides[axis]
        start += operand.shape[axis]


def _store(p: Problem, k: Operand, v: Operand) -> None:
    if p.storage == "head-major":
        _in_order(k, (0, 2, 1, 3))
        _in_order(v, (0, 2, 1, 3))
    elif p.storage == "transposed-v":
        _in_order(v, (0, 2, 3, 1))
    elif p.storage == "v-in-k":
        k.buffer = v.buffer = "latent"
        v.strides = k.steps


def _indices(p: Problem, name: str, values: Array, bad_place: tuple[int, ...]) -> Operand:
    if p.bad_index and p.bad_index[0] == name:
        values[bad_place] = p.bad_index[1]
    return read(INT64 if p.int64 in (True, name) else INT32, values)


def _kv_lens(p: Problem) -> Array:
    lengths: Array = np.minimum(np.resize(p.kv_lens or p.keys, p.batch), p.keys)
    return lengths


def contiguous(p: Problem, dtype: DType, rng: np.random.Generator, is_strict: bool) -> Arguments:
    padding = np.nan if is_strict else _FINITE_PADDING
    q, k, v = (Operand(dtype, bits) for bits in _qkv(p, dtype, rng, False, padding))
    out = written(dtype, (*q.shape[:-1], p.out_size))
    options = _options(p, rng, out)
    _store(p, k, v)
    if p.storage == "fused":
        _interleave([q, k, v], 2)
    elif p.storage == "fused-kv":
        _interleave([k, v], 2)
    elif p.storage == "head-major":
        for operand in (q, out, *[options["lse"]] * p.lse):
            _in_order(operand, (0, 2, 1, 3)[: len(operand.shape)])
    kv_lens = _indices(p, "kv_lens", _kv_lens(p), (0,)) if p.kv_lens else OMITTED
    return {
        "out": out,
        "q": q,
        "k": k,
        "v": v,
        **options,
        "kv_lens": kv_lens,
        "softcap": p.softcap or OMITTED,
    }


def paged(p: Problem, dtype: DType, rng: np.random.Generator) -> Arguments:
    """Blocks lie in random order, around one that no sequence owns."""
    q, k, v = _qkv(p, dtype, rng, True)
    kv_lens, width = _kv_lens(p), -(-p.keys // p.block_size)
    is_used = np.arange(width) * p.block_size < kv_lens[:, None]
    blocks = is_used.sum() + 1
    # Were block 0 the only one that is read, no stride between blocks would matter.
    spare = 0 if p.gap or p.shared_blocks >= width else (blocks - 1) // 2
    table = np.full((p.batch, width), spare)
    table[is_used] = rng.permutation(np.delete(np.arange(blocks), spare))
    table[:, : p.shared_blocks] = table[:1, : p.shared_blocks]

    sequences, keys = np.nonzero(np.arange(p.keys) < kv_lens[:, None])
    slots = table[sequences, keys // p.block_size], keys % p.block_size
    caches = []
    scales = {"k_scale": 0.047, "v_scale": 0.21} if p.fp8 else {}
    stored = FP8 if p.fp8 else dtype
    for bits, name in ((k, "k_scale"), (v, "k_scale" if p.storage == "v-in-k" else "v_scale")):
        bits = FP8.encode(np.clip(dtype.decode(bits) / scales[name], -448, 448)) if p.fp8 else bits
        cache = np.full((blocks, p.block_size, *bits.shape[2:]), stored.encode(np.nan))
        cache[slots] = bits[sequences, keys]
        caches.append(Operand(stored, cache, gap=p.gap))
    _store(p, *caches)
    if p.storage in ("fused", "fused-kv"):
        _interleave(caches, 1)
    table = caches[0].past_gap(table)
    if p.table_tail is not None:
        table[~is_used] = p.table_tail

    q_lens = np.minimum(np.resize(p.q_lens or p.queries, p.batch), p.queries)
    q = q[np.arange(p.queries) < q_lens[:, None]]
    q_starts = _indices(p, "q_starts", np.r_[0, np.cumsum(q_lens)], (-1,))
    out = written(dtype, (*q.shape[:-1], p.out_size))
    return {
        "out": out,
        "q": Operand(dtype, q),
        "key_cache": caches[0],
        "value_cache": caches[1],
        "block_table": _indices(p, "block_table", table, (0, 1)),
        "kv_lens": _indices(p, "kv_lens", kv_lens, (0,)),
        "q_starts": q_starts if p.q_lens or p.queries != 1 else OMITTED,
        **_options(p, rng, out),
        "softcap": p.softcap or OMITTED,
        **scales,
    }
