"""The axes of the two attention ops."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.catalog.attention.mutants.model import Flash, Mask
from kernelproof.numerics.formats import Array
from kernelproof.specs import common_axes, faults
from kernelproof.specs.axes import Axis, Fault, Point
from kernelproof.specs.case import AFTER_OTHER_DATA, Case
from kernelproof.specs.spec import Spec

_TOP_LEFT = "causal_top_left"
_QUERIES = {
    "decode": range(1, 2),
    "speculative": range(2, 9),
    "prefill": range(9, 34),
    "long-prefill": range(129, 141),
}
_KEYS = {
    "": range(150, 401),
    "splits": range(1100, 1601),
    "long-keys": range(8250, 8501),
    "longest-keys": range(65_700, 66_001),
}
_GROUPS = {"": range(1, 2), "groups": range(2, 9), "wide-groups": range(9, 18)}
_SIZES = {
    "": range(64, 65),
    "head-size-128": range(128, 129),
    "small-heads": range(16, 121, 8),
    "large-heads": range(136, 257, 8),
    "latent-heads": range(576, 577),
}
# Of the sequences, given the longest's. That one is never first, where a bug would favour it.
_LENGTHS = {
    "": lambda keys: (keys,),
    "batch": lambda keys: (keys, keys),
    "ragged": lambda keys: (min(keys // 3, 700), keys, 3),
    "empty-sequence": lambda keys: (0, keys),
    "many-sequences": lambda keys: (5, keys, *range(17, 81, 4)),
}
_WINDOWS = {"": 0, "window": range(3, 41), "wide-window": 0.5}  # or a share of the keys
# What suits a simulator: the elements of K, and the products of q and K.
_MOST_CACHED, _MOST_PRODUCTS = 2_250_000, 36_000_000


def _is_small(
    queries: range, keys: range, group: range, kv_heads: range, size: range, lengths: Any
) -> bool:
    batch, width = lengths(keys[-1]), kv_heads[-1] * size[-1]
    most = _MOST_CACHED * (2 if keys == _KEYS["longest-keys"] else 1)
    products = sum(batch) * width * queries[-1] * group[-1]
    return bool(len(batch) * keys[-1] * width < most and products < _MOST_PRODUCTS)


def _is_plain_if_longest(keys: range, group: range, storage: str, lengths: Any, data: str) -> bool:
    """Each such case takes as long as a hundred others, so they leave some values to long keys."""
    is_plain = group.start < 9 and len(lengths(9)) == 1 and not storage
    return keys != _KEYS["longest-keys"] or (is_plain and data == "probing")


def _sees_several(mask: str | None, queries: range, prefix: object) -> bool:
    return mask != _TOP_LEFT or queries.start > 1 or bool(prefix)


def _first_for_all(lengths: Array) -> Array:
    return np.full_like(lengths, lengths[0])


def _shared(is_paged: bool) -> list[Axis]:
    def planted(flash: Flash) -> Fault:
        return lambda _: flash.paged if is_paged else flash.contiguous

    def dropping_keys(first: int) -> Fault:
        return planted(Flash(Mask(kept=lambda c, query, key: key < first)))

    def one_kv_head(c: Any) -> Any:
        return replace(c, k=c.k[:, :1], v=c.v[:, :1])

    values = "value_cache" if is_paged else "v"
    masks = {"unmasked": "none"} if is_paged else {"causal": "causal"}
    storages = {"padded": "padded", "head-major": "head-major", "ragged-rows": "ragged"}
    storages |= {"fused-kv": "fused-kv", "v-in-k": "v-in-k"}
    storages |= {} if is_paged else {"transposed-v": "transposed-v"}
    first_query = planted(Flash(Mask(kept=lambda c, query, key: query == 0)))
    return [
        common_axes.dtypes(values),
        Axis(
            *("queries", _QUERIES, _is_small),
            fault=dict.fromkeys(list(_QUERIES)[1:], first_query),
            costly=("long-prefill",),
        ),
        Axis(
            *("keys", _KEYS, _is_plain_if_longest),
            # With a narrow window a long sequence is neither split nor summed at length.
            matters=lambda mask, window: mask != _TOP_LEFT and not isinstance(window, range),
            fault={
                word: dropping_keys(1 << (band.start.bit_length() - 1))
                for word, band in _KEYS.items()
                if word
            },
            costly=("splits", "long-keys", "longest-keys"),
        ),
        Axis(
            *("group", _GROUPS),
            fault=faults.stopping("out", -2, lambda heads: heads - 1),
            costly=("wide-groups",),
        ),
        Axis(
            *("kv_heads", {"": range(1, 2), "kv-heads": range(2, 5)}),
            fault=planted(Flash(edit=one_kv_head)),
        ),
        Axis(
            *("size", _SIZES),
            fault=faults.stopping("out", -1, lambda size: size - 8),
            costly=("large-heads", "latent-heads"),
        ),
        Axis(
            *("narrower", {"": False, "narrower-values": True}),
            matters=lambda scale, mask, queries, prefix: (
                not scale and _sees_several(mask, queries, prefix)
            ),
            fault=planted(Flash(default_scale=lambda c: c.v.shape[-1] ** -0.5)),
        ),
        Axis(
            *("lengths", _LENGTHS),
            fault={
                "batch": faults.stopping("out", 0, lambda count: count // 2),
                "ragged": faults.editing("kv_lens", _first_for_all),
                "empty-sequence": faults.editing("kv_lens", _first_for_all),
                "many-sequences": faults.stopping("out", 0, lambda count: count // 2),
            },
            allowed=lambda lengths, keys: len(lengths(9)) < 9 or keys == _KEYS[""],
            costly=("many-sequences",),
        ),
        Axis(
            *("room", {"": 0, "spare-room": range(17, 90)}),  # past the longest sequence's end
            matters=lambda mask: mask != _TOP_LEFT,
            fault=faults.editing("kv_lens", lambda lengths: lengths + 17),
        ),
        Axis(
            *("is_reused", {"": False, AFTER_OTHER_DATA: True}),
            allowed=lambda is_reused, keys: not is_reused or keys.start < 8192,
            costly=(AFTER_OTHER_DATA,),
        ),
        Axis(
            *("mask", {"": None, **masks, "top-left": _TOP_LEFT}),
            matters=lambda mask, queries: mask == _TOP_LEFT or queries.start > 1,
            fault=faults.ignoring("mask"),
            tags=("masks",),
        ),
        Axis(
            *("window", _WINDOWS),
            matters=lambda mask: mask != _TOP_LEFT,
            fault=faults.ignoring("window"),
            tags=("masks",),
        ),
        Axis(
            *("prefix", {"": 0, "prefix": range(9, 41)}),
            matters=lambda mask, window: mask == _TOP_LEFT or window,
            fault=faults.ignoring("prefix"),
            tags=("masks",),
        ),
        Axis("scale", {"": 0, "scale": range(3, 8)}, None, _sees_several, faults.ignoring("scale")),
        Axis(
            *("sink", {"": "", "sink": "heads", "sink-per-sequence": "sequences"}),
            fault=faults.ignoring("sink"),
        ),
        Axis("lse", {"": False, "lse": True}, fault=faults.ignoring("lse")),
        Axis(
            *("storage", {"": "", **storages}),
            allowed=lambda storage, narrower: not (storage == "fused-kv" and narrower),
            matters=lambda storage, kv_heads, narrower, mask, queries, prefix: (
                {"head-major": kv_heads.start > 1, "v-in-k": narrower}.get(storage, True)
                and _sees_several(mask, queries, prefix)
            ),
            fault=faults.reading_contiguously(values),
            tags=("strides",),
            hardening=("ragged-rows",),
        ),
        Axis(
            *("int64", {"": False, "int64": True}),
            allowed=lambda int64, lengths, keys: (
                not int64 or (keys.start < 8192 and (is_paged or len(set(lengths(9))) > 1))
            ),
            hardening=("int64",),
        ),
        Axis(
            "data",
            {"": "probing", "far-scores": "far", "sharp": "sharp"},
            blunt=("far-scores", "sharp"),
        ),
    ]


CONTIGUOUS = _shared(is_paged=False)
_BLOCKS_OF_16 = Flash(
    block_of=lambda table, b, keys, size: table[b, keys // 16 % table.shape[1]],
    slot_of=lambda keys, size: keys % 16 % size,
)
_MIXED = Axis(
    *("mixed", {"": False, "mixed-batch": True}),
    allowed=lambda mixed, lengths: not mixed or len(lengths(9)) > 1,
)
_EVICTED = Axis(
    *("evicted", {"": False, "evicted": True}),
    allowed=lambda evicted, window: window or not evicted,
    matters=lambda mask, block_size: mask != _TOP_LEFT and block_size.start <= 16,
    fault=lambda _: Flash(skips_unseen=False).paged,
)
PAGED = [
    *_shared(is_paged=True),
    Axis(
        *("block_size", common_axes.BLOCK_SIZES),
        allowed=lambda block_size, storage: block_size.start > 1 or storage != "head-major",
        matters=lambda mask: mask != _TOP_LEFT,
        fault=lambda _: _BLOCKS_OF_16.paged,
    ),
    Axis(
        *("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
        allowed=lambda gap, block_size, kv_heads, size: (
            not gap or block_size[-1] * kv_heads[-1] * size[-1] <= 16 * 4 * 128
        ),
        fault=faults.keeping_16_bits("block_table"),
    ),
    Axis(
        *("shares", {"": False, "shared-blocks": True}),
        allowed=lambda shares, lengths, mixed: not shares or (lengths(9) == (9, 9) and not mixed),
    ),
    _MIXED,
    _EVICTED,
]


def case_at(spec: Spec, point: Point) -> Case:
    queries, keys, size, storage = (point[name] for name in ("queries", "keys", "size", "storage"))
    lengths, window = point["lengths"](keys), point["window"]
    given = "group", "mask", "prefix", "sink", "lse", "int64", "block_size", "gap", "evicted"
    params = {name: point[name] for name in given if point.get(name)}
    params |= {"keys": keys + point["room"], "data": point["data"]}
    params |= {"window": int(window * keys) if window < 1 else window} if window else {}
    params |= {"scale": point["scale"] / 10 * size**-0.5} if point["scale"] else {}
    params |= {"kv_lens": lengths} if len(set(lengths)) > 1 or point["room"] else {}
    params |= (
        {"shared_blocks": max(keys // 2 // point["block_size"], 1)} if point.get("shares") else {}
    )
    params |= {"q_lens": (1, queries, 2)} if point.get("mixed") else {}
    if point["narrower"]:
        params["value_size"] = 512 if size == 576 else max(size // 12 * 8, 8)
    arrays = ("out", "q", *(("key_cache", "value_cache") if "gap" in point else "kv"))
    layouts = dict.fromkeys(arrays, storage) if storage in ("padded", "ragged") else {}
    params |= {"storage": storage} if storage and not layouts else {}
    shape = (len(lengths), queries, point["group"] * point["kv_heads"], size)
    case = spec.case("", point["dtype"], shape, layouts=layouts, **params)
    return replace(case, setting=AFTER_OTHER_DATA) if point["is_reused"] else case
