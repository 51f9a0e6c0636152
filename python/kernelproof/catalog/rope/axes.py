"""The axes of rotary embedding."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.numerics.formats import FP32, INT32, INT64, Array
from kernelproof.specs import common_axes, faults
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import OMITTED
from kernelproof.specs.spec import Spec

_TOKENS = {
    "": range(2, 17),
    "one-token": range(1, 2),
    "tens-of-tokens": range(17, 130),
    "hundreds-of-tokens": range(513, 545),
}
_HEADS = {"": range(2, 9), "many-heads": range(33, 73)}
_SIZES = {"": range(16, 65, 16), "large-heads": range(80, 257, 16)}
_MOST_ELEMENTS = 1_200_000


def _as_if_16_bits(table: Array) -> Array:
    return table.view(np.float16)[:, : table.shape[1]]


def _as_if_64_bits(positions: Array) -> Array:
    return np.resize(positions.ravel()[::2], positions.shape)


def _as_if_one_prompt(positions: Array) -> Array:
    return np.minimum(np.arange(positions.size).reshape(positions.shape), 49)


def _whole_heads(cache: Array) -> Array:
    return np.repeat(cache, 2, 1)


AXES = (
    common_axes.dtypes("cos_sin_cache"),
    common_axes.sizes(
        *("tokens", _TOKENS, "query", 0),
        allowed=lambda tokens, heads, size: tokens[-1] * heads[-1] * size[-1] < _MOST_ELEMENTS,
        matters=lambda batched: not batched,
    ),
    common_axes.sizes("heads", _HEADS, "query", -2, matters=lambda flat: not flat),
    common_axes.sizes("size", _SIZES, "query", -1, matters=lambda rotated: rotated(256) > 128),
    Axis("is_neox", {"": OMITTED, "interleaved": False}, fault=faults.ignoring("is_neox")),
    Axis(
        "rotated",
        {"": lambda size: size, "partial": lambda size: size // 2, "odd-pairs": lambda s: s - 6},
        fault={"partial": faults.editing("cos_sin_cache", _whole_heads)},
        tags=("partial",),
    ),
    Axis(
        *("table", {"": None, "wide-table": FP32}, lambda table, dtype: table != dtype),
        fault=faults.editing("cos_sin_cache", _as_if_16_bits),
    ),
    Axis(
        *("index_dtype", {"": INT64, "int32-positions": INT32}),
        matters=lambda tokens: tokens.start > 1,
        fault=faults.editing("positions", _as_if_64_bits),
    ),
    Axis(
        *("gap", {"": 0, "long-context": 2 * common_axes.LARGE_POOL}),
        fault=faults.keeping_16_bits("positions"),
    ),
    Axis(
        *("order", {"": None, "packed-prompts": "packed"}),
        matters=lambda tokens: tokens.start > 16,
        fault=faults.editing("positions", _as_if_one_prompt),
    ),
    Axis("flat", {"": False, "flat": True}),
    Axis(
        *("batched", {"": False, "batched": True}),
        allowed=lambda batched, tokens: not batched or tokens.start < 17,
        fault=faults.stopping("query", 0, lambda _: 1),
    ),
    Axis(
        "key_heads",
        {"": lambda heads: (heads + 1) // 2, "as-many-keys": int, "no-key": lambda _: None},
        matters=lambda flat: not flat,
        fault={"as-many-keys": faults.stopping("key", -2, lambda heads: (heads + 1) // 2)},
    ),
    Axis(
        "storage",
        {
            "": "",
            "fused-qkv": "fused",
            "tail-of-head": "tail",
            "padded": "padded",
            "ragged": "ragged",
        },
        allowed=lambda storage, flat: not (storage == "tail" and flat),
        matters=lambda tokens: tokens.start > 1,
        fault=faults.reading_contiguously("query"),
        tags=("strides",),
        hardening=("ragged",),
    ),
)


def of_model(model: Model) -> list[Axis]:
    """The model fixes the heads and their rotation. Its engine chooses the rest."""
    size = model.rotated or model.head_size
    fixed: dict[str, dict[str, Any]] = {
        "dtype": {model.dtype.name: model.dtype},
        "heads": {model.name: model.heads},
        "size": {"": size},
        "is_neox": {"": model.is_neox},
        "rotated": {"": lambda _: model.partial or size},
        "key_heads": {"": lambda _: model.kv_heads},
        "storage": {"": "tail"} if model.rotated else {"": "", "fused-qkv": "fused"},
    }
    fixed |= {"flat": {"": False}} if model.rotated else {}
    axes = [Axis(axis.name, fixed[axis.name]) if axis.name in fixed else axis for axis in AXES]
    return [replace(axis, allowed=None) if axis.name == "tokens" else axis for axis in axes]


def case_at(spec: Spec, point: Point) -> Case:
    heads, size, storage = point["heads"], point["size"], str(point["storage"])
    key_heads, names = point["key_heads"](heads), ("is_neox", "index_dtype", "gap", "order", "flat")
    params = {name: point[name] for name in names}
    params |= {"rotated": point["rotated"](size), "key_heads": key_heads}
    params |= {"cache_dtype": point["table"]} if point["table"] else {}
    params |= {"fused": {"fused": True}, "tail": {"stored_size": size + 128}}.get(storage, {})
    strided = ["query", *["key"] * bool(key_heads)] if storage in ("padded", "ragged") else []
    shape = (*[2] * point["batched"], point["tokens"], heads, size)
    return spec.case("", point["dtype"], shape, layouts=dict.fromkeys(strided, storage), **params)
