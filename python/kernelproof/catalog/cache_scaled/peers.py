"""These writes in torch."""

import torch
from torch import Tensor

from kernelproof.catalog.quantise.peers import q8


def _write(cache: Tensor, slots: Tensor, rows: Tensor, kind: str, scale: Tensor | None) -> None:
    if kind != "auto" and scale is not None:
        cache, rows = cache.view(torch.uint8), q8(rows, scale).view(torch.uint8)
    rows, slots = rows[slots >= 0], slots[slots >= 0].long()
    if (slots >= cache.shape[0] * cache.shape[1]).any():
        raise IndexError("a slot is out of range")
    cache[slots // cache.shape[1], slots % cache.shape[1]] = rows.reshape(-1, *cache.shape[2:])


def torch_reshape_and_cache_flash(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    _write(key_cache, slot_mapping, key, kv_cache_dtype, k_scale)
    _write(value_cache, slot_mapping, value, kv_cache_dtype, v_scale)


def torch_concat_and_cache_mla(
    kv_c: Tensor,
    k_pe: Tensor,
    kv_cache: Tensor,
    slot_mapping: Tensor,
    kv_cache_dtype: str = "auto",
    scale: Tensor | None = None,
) -> None:
    _write(kv_cache, slot_mapping, torch.cat([kv_c, k_pe], -1), kv_cache_dtype, scale)
