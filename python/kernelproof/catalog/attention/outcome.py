"""What a call must give: its arguments are cut into sequences, and the results are put together."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelproof.catalog.attention.masks import sight_of
from kernelproof.catalog.attention.reference import Rows, Sequence, attend
from kernelproof.numerics.expected import Bounded, Expected, after_rounding
from kernelproof.numerics.formats import FP8, FP32, Array
from kernelproof.specs.operand import given
from kernelproof.specs.spec import Arguments, Results

Place = tuple[int | slice, ...]  # of a sequence in out and lse

_LEAST_ROWS_FOR_BIAS = 256


def _sequence(arguments: Arguments, mask: str, b: int, q: Array, k: Array, v: Array) -> Sequence:
    limits = given(arguments, "window", 0), given(arguments, "prefix", 0)
    sight = sight_of(len(q), len(k), given(arguments, "mask", mask), *limits)
    scale = given(arguments, "scale", max(q.shape[-1], 1) ** -0.5)
    sink = given(arguments, "sink")
    logits = sink and FP32.decode(sink.bits[b] if len(sink.shape) == 2 else sink.bits)
    scale, cap = scale * given(arguments, "k_scale", 1), given(arguments, "softcap", 0)
    return Sequence(arguments["q"].dtype, q, k, v, sight, scale, logits, cap=cap)


def contiguous_sequences(arguments: Arguments) -> Iterator[tuple[Place, Sequence]]:
    q, k, v = (arguments[name].bits for name in "qkv")
    kv_lens = given(arguments, "kv_lens")
    for b in range(len(q)):
        keys = slice(kv_lens and max(int(kv_lens.bits[b]), 0))
        yield (b,), _sequence(arguments, "none", b, q[b], k[b, keys], v[b, keys])


def paged_sequences(arguments: Arguments) -> Iterator[tuple[Place, Sequence]]:
    """As on a GPU, lengths are clamped and the keys of a block that does not exist are skipped."""
    q, table = arguments["q"].bits, arguments["block_table"].bits
    caches = arguments["key_cache"].bits, arguments["value_cache"].bits
    if arguments["key_cache"].dtype == FP8:  # whose values every dtype holds
        widened = arguments["q"].dtype.encode(FP8.decode(np.arange(256, dtype=np.uint8)))
        caches = widened[caches[0]], widened[caches[1]]
    blocks, block_size = caches[0].shape[:2]
    table = arguments["key_cache"].in_bits(table)
    q_starts = given(arguments, "q_starts")
    starts = np.clip(q_starts.bits, 0, len(q)) if q_starts else np.arange(len(q) + 1)
    for b, length in enumerate(np.clip(arguments["kv_lens"].bits, 0, table.shape[1] * block_size)):
        pages, slots = np.divmod(np.arange(length), block_size)
        exists = (table[b, pages] >= 0) & (table[b, pages] < blocks)
        k, v = (cache[table[b, pages] * exists, slots] for cache in caches)
        queries = slice(starts[b], starts[b + 1])
        sequence = _sequence(arguments, "causal", b, q[queries], k, v)
        yield (queries,), replace(sequence, exists=exists)


def _attend_all(
    sequences: Iterator[tuple[Place, Sequence]], wants_bias: bool
) -> Iterator[tuple[Place, Sequence, Rows]]:
    """Tiny sequences of equal lengths are computed together, as the heads of one."""

    def likeness(item: tuple[Place, Sequence]) -> object:
        s = item[1]
        is_plain = s.sink is None and (s.exists is None or s.exists.all())
        return (s.q.shape, s.k.shape) if is_plain and s.q.size + s.k.size < 256 else object()

    for _, run in itertools.groupby(sequences, likeness):
        places, alike = zip(*run, strict=True)
        if len(alike) == 1:
            yield places[0], alike[0], attend(alike[0], wants_bias)
            continue
        q, k, v = (np.concatenate([getattr(s, name) for s in alike], 1) for name in "qkv")
        rows, heads = attend(replace(alike[0], q=q, k=k, v=v), wants_bias), alike[0].q.shape[1]
        for i, place in enumerate(places):
            parts = (whole[:, i * heads : (i + 1) * heads] for whole in vars(rows).values())
            yield place, alike[i], Rows(*parts)


def _allow_nan(s: Sequence, rows: Rows, out: Array, lse: Array | None) -> None:
    """A NaN or an infinity that some query sees may spoil its whole KV head, as 0 · NaN does."""
    group, seen = s.q.shape[1] // s.k.shape[1], s.seen_keys(s.sight)
    for head in np.unique(np.nonzero(np.isnan(out).any((0, 2)))[0] // group):
        heads = slice(head * group, (head + 1) * group)
        inputs = (s.q[:, heads], s.k[seen, head], s.v[seen, head])
        if all(np.isfinite(s.dtype.decode(bits)).all() for bits in inputs):
            continue
        rows.out[:, heads][np.isnan(out[:, heads])] = np.nan
        if lse is not None:
            rows.lse[:, heads][np.isnan(lse[:, heads])] = np.nan
    if lse is not None:  # beside a score of +inf, the logarithm may be that or inf - inf
        rows.lse[np.isnan(rows.lse) & (lse == np.inf)] = np.inf


def expected(
    arguments: Arguments, sequences: Iterator[tuple[Place, Sequence]], results: Results
) -> dict[str, Expected]:
    dtype, shape = arguments["out"].dtype, arguments["out"].shape
    rows, got = Rows.zeros(shape), {name: result.values for name, result in results.items()}
    wants_bias = dtype != FP32 and rows.lse.size >= _LEAST_ROWS_FOR_BIAS
    has_nan = "out" in got and np.isnan(got["out"]).any()
    for place, sequence, part in _attend_all(sequences, wants_bias) if rows.out.size else ():
        if has_nan:
            _allow_nan(
                sequence, part, got["out"][place], got["lse"][place] if "lse" in got else None
            )
        rows.put(place, part)

    with np.errstate(all="ignore"):
        for each in (rows.out, rows.error, rows.bias_scale) if "v_scale" in arguments else ():
            each *= given(arguments, "v_scale", 1)
        bound = after_rounding(rows.out, rows.error, dtype)
        axes = ("sequence", "query", "head", "column")[-len(shape) :]
        due: dict[str, Expected] = {"out": Bounded(dtype, rows.out, bound, rows.bias_scale, axes)}
        if given(arguments, "lse"):
            bound = after_rounding(rows.lse, rows.lse_error, FP32)
            due["lse"] = Bounded(FP32, rows.lse, bound, axes=axes[:-1])
    return due
