"""Pad Qwen3.8-27B and its DFlash2 drafter for three ranks as an engine loads them.

A preset over `kernelproof pad`, switched on by RADIANCE_TP_PAD=3. It needs no torch.
"""

from radiance_tp3pad.loader import _expected_counts, maybe_pad_config, pad_weights
from radiance_tp3pad.preset import (
    DRAFTER_STOCK,
    PAD,
    TARGET_STOCK,
    drafter_padded,
    enabled,
    padded_intermediate,
    target_padded,
    vocab_pad_multiple,
)
from radiance_tp3pad.tensors import fill_value, pad_tensor, plan_shape

__all__ = [
    "DRAFTER_STOCK",
    "PAD",
    "TARGET_STOCK",
    "_expected_counts",
    "drafter_padded",
    "enabled",
    "fill_value",
    "maybe_pad_config",
    "pad_tensor",
    "pad_weights",
    "padded_intermediate",
    "plan_shape",
    "target_padded",
    "vocab_pad_multiple",
]
