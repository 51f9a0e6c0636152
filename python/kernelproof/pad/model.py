"""What config.json says about a model, and the config of its padded twin."""

import copy
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.families import Family, family_of
from kernelproof.pad.formats import fp8_block
from kernelproof.pad.geometry import Geometry

FULL_ATTENTION, LINEAR_ATTENTION = "full_attention", "linear_attention"
MARKER = "kernelproof_pad"  # the key that a padded config gains
MARKER_SCHEMA = 1
MAX_HEADS = MAX_LAYERS = 1024
MAX_SIZE = 2**31


@dataclass(frozen=True)
class Model:
    family: Family
    geometry: Geometry
    layer_types: tuple[str, ...]
    vocab_size: int
    conv_kernel: int
    biases: frozenset[str]  # labels of the projections that have one
    fp8_block: tuple[int, int]


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    nested = config.get("text_config")
    return nested if isinstance(nested, dict) else config


def describe(config: dict[str, Any]) -> Model:
    family, text = family_of(config), text_config(config)
    flagged = [labels for flag, labels in family.biases_by_flag.items() if _flag(text, flag, False)]
    return Model(
        family=family,
        geometry=_geometry(family, text),
        layer_types=_layer_types(family, text),
        vocab_size=_count(text, "vocab_size"),
        conv_kernel=_count(text, "linear_conv_kernel_dim", 4),
        biases=frozenset(family.biases).union(*flagged),
        fp8_block=fp8_block(config.get("quantization_config") or text.get("quantization_config")),
    )


def padded_config(
    config: dict[str, Any], before: Geometry, after: Geometry, ranks: int
) -> dict[str, Any]:
    padded = copy.deepcopy(config)
    # Without head_dim, a loader would divide hidden_size by the new head count.
    text_config(padded).update(after.counts(), head_dim=after.head_dim)
    if after != before:
        padded[MARKER] = {"schema": MARKER_SCHEMA, "tp": ranks, "before": before.counts()}
    return padded


def _geometry(family: Family, text: Mapping[str, Any]) -> Geometry:
    hidden = _count(text, "hidden_size")
    heads, kv_heads = _grouped_heads(text, "num_attention_heads", "num_key_value_heads")
    hybrid: dict[str, Any] = {}
    if family.hybrid:
        values, keys = _grouped_heads(text, "linear_num_value_heads", "linear_num_key_heads")
        hybrid = {
            "linear_num_key_heads": keys,
            "linear_num_value_heads": values,
            "linear_key_head_dim": _count(text, "linear_key_head_dim", 128),
            "linear_value_head_dim": _count(text, "linear_value_head_dim", 128),
            "attn_output_gate": _flag(text, "attn_output_gate", True),
        }
    head_dim = _count(text, "head_dim", family.default_head_dim or hidden // heads)
    return Geometry(hidden, head_dim, heads, kv_heads, _count(text, "intermediate_size"), **hybrid)


def _grouped_heads(text: Mapping[str, Any], heads_key: str, groups_key: str) -> tuple[int, int]:
    heads = _count(text, heads_key, limit=MAX_HEADS)
    groups = _count(text, groups_key, heads)
    if heads % groups:
        raise UsageError(f"{heads_key} ({heads}) is not a multiple of {groups_key} ({groups})")
    return heads, groups


def _layer_types(family: Family, text: Mapping[str, Any]) -> tuple[str, ...]:
    layers = _count(text, "num_hidden_layers", limit=MAX_LAYERS)
    if not family.hybrid:
        return (FULL_ATTENTION,) * layers  # a sliding window changes no shape
    types = text.get("layer_types")
    if types is None:
        interval = _count(text, "full_attention_interval", 4)
        types = [LINEAR_ATTENTION if (i + 1) % interval else FULL_ATTENTION for i in range(layers)]
    if not isinstance(types, list) or len(types) != layers:
        raise UsageError(f"layer_types must list {layers} layers, as num_hidden_layers says")
    for kind in types:
        if kind not in (FULL_ATTENTION, LINEAR_ATTENTION):
            raise UsageError(f"unknown layer type {kind!r}")
    return tuple(types)


def _count(
    text: Mapping[str, Any], key: str, default: int | None = None, limit: int = MAX_SIZE
) -> int:
    value = default if text.get(key) is None else text[key]
    if value is None:
        raise UsageError(f"{key} is missing")
    if type(value) is not int or not 1 <= value <= limit:
        raise UsageError(
            f"{key} must be a whole number from 1 to {limit:,}, not {reprlib.repr(value)}"
        )
    return value


def _flag(text: Mapping[str, Any], key: str, default: bool) -> bool:
    value = default if text.get(key) is None else text[key]
    if value not in (True, False):
        raise UsageError(f"{key} must be true or false, not {reprlib.repr(value)}")
    return bool(value)
