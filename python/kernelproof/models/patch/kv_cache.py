"""Appends to transformers' dynamic cache in place, where its own update copies every key."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

_ROOM = "kernelproof_room"  # on a layer's keys or values: the larger tensor that they begin
_LEAST_SPARE = 128  # tokens


def update(cache: Any, keys: Tensor, values: Tensor, index: int, kwargs: Any) -> tuple[Any, Any]:
    """As `cache.update`, on `[batch, heads, tokens, size]`."""
    is_plain = type(cache) is DynamicCache and not cache.offloading and index < len(cache.layers)
    if not is_plain or type(layer := cache.layers[index]) is not DynamicLayer:
        updated: tuple[Any, Any] = cache.update(keys, values, index, kwargs=kwargs)
        return updated
    if not layer.is_initialized:
        layer.lazy_initialization(keys, values)
    layer.keys, layer.values = _appended(layer.keys, keys), _appended(layer.values, values)
    return layer.keys, layer.values


def _appended(old: Tensor, new: Tensor) -> Tensor:
    """Only the newest view may use the room, and only once. So a cropped, reordered or shallowly
    copied cache gets its own, and no tensor that a caller holds ever changes."""
    length = old.shape[2] if old.ndim == 4 else 0
    batch, heads, count, size = new.shape
    if length and (old.dtype != new.dtype or old.shape != (batch, heads, length, size)):
        return torch.cat([old, new], 2)  # for its promotion, or its error
    room, total = vars(old).pop(_ROOM, None), length + count
    if (
        room is None
        or room.data_ptr() != old.data_ptr()
        or room.shape[2] < total
        or (room.is_inference() and not torch.is_inference_mode_enabled())
    ):
        room = new.new_empty((batch, heads, total + max(_LEAST_SPARE, total // 8), size))
        room[:, :, total:] = 0  # torch.save writes a view's whole storage
        if length:
            room.narrow(2, 0, length).copy_(old)
    room.narrow(2, length, count).copy_(new)
    view = room.narrow(2, 0, total)
    vars(view)[_ROOM] = room
    return view
