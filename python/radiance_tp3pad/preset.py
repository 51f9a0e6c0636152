"""The two stock models and their constraints. The planner derives the padded sizes from them."""

import math
import os
from dataclasses import replace

from kernelproof.pad import rules
from kernelproof.pad.families import DFLASH2, QWEN3_5
from kernelproof.pad.formats import MXFP4, scaled_bytes
from kernelproof.pad.geometry import Geometry
from kernelproof.pad.search import Request, cheapest_pair

PAD = 3
TARGET_STOCK = {
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 48,
    "intermediate_size": 17408,
    "hidden_size": 5120,
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "vocab_size": 248320,
}
DRAFTER_STOCK = {
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 17408,
    "hidden_size": 5120,
    "head_dim": 128,
    "vocab_size": 248320,
}
STOCK = {"target": TARGET_STOCK, "drafter": DRAFTER_STOCK}
PROJECTIONS = {
    "target": (*rules.ATTENTION, *rules.MLP, *rules.LINEAR_PROJECTIONS),
    "drafter": (*rules.ATTENTION, *rules.MLP),
}
_VOCAB_ROWS_PER_RANK = 64
_MLP_MULTIPLE = MXFP4.shard_multiple[rules.COLUMNS]


def _request(spec: str) -> Request:
    target = spec == "target"
    sizes = {key: size for key, size in STOCK[spec].items() if key != "vocab_size"}
    stored = MXFP4 if target else scaled_bytes("FP8", (128, 128))
    return Request(
        QWEN3_5 if target else DFLASH2,
        Geometry(**sizes, attn_output_gate=target),
        frozenset((rule, stored) for rule in PROJECTIONS[spec]),
        keep_group_size=True,
    )


_REQUESTS = {spec: _request(spec) for spec in STOCK}
_TARGET, _DRAFTER = cheapest_pair(_REQUESTS["target"], _REQUESTS["drafter"], PAD)


def enabled() -> int:
    setting = os.environ.get("RADIANCE_TP_PAD", "").strip()
    if setting not in ("", "0", str(PAD)):
        raise RuntimeError(
            f"RADIANCE_TP_PAD is {setting!r}, and must be 0 or {PAD}. "
            "For other sizes, write a checkpoint with `kernelproof pad`"
        )
    return int(setting or 0)


def padded_intermediate() -> int:
    name = "RADIANCE_TP_PAD_INTERMEDIATE"
    setting = os.environ.get(name, "").strip()
    return _checked_width(name, setting) if setting else _TARGET.intermediate_size


def vocab_pad_multiple(n: int) -> int:
    return math.lcm(n, PAD * _VOCAB_ROWS_PER_RANK) if enabled() else n


def target_padded(intermediate: int | None = None) -> dict[str, int]:
    return geometries("target", intermediate)[1].counts()


def drafter_padded() -> dict[str, int]:
    return _DRAFTER.counts()


def geometries(spec: str, intermediate: int | None = None) -> tuple[Geometry, Geometry]:
    """The stock geometry and the padded one. `intermediate` applies to the target alone."""
    if spec not in STOCK:
        raise ValueError(f"spec must be 'target' or 'drafter', not {spec!r}")
    if spec == "drafter":
        return _REQUESTS[spec].stock, _DRAFTER
    width = padded_intermediate() if intermediate is None else intermediate
    padded = replace(_TARGET, intermediate_size=_checked_width("intermediate", str(width)))
    return _REQUESTS[spec].stock, padded


def _checked_width(name: str, text: str) -> int:
    """It need not divide by three: the stock width serves to test the heads alone on two ranks."""
    stock = TARGET_STOCK["intermediate_size"]
    if not text.isdecimal() or int(text) < stock or int(text) % _MLP_MULTIPLE:
        raise RuntimeError(
            f"{name} is {text!r}, and must be at least {stock} and a multiple of {_MLP_MULTIPLE}"
        )
    return int(text)
