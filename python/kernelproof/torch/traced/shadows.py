"""The numbers that stand behind a traced reference's tensors.

They are kept by storage and freed with it, so views and writes in place need no rules.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from kernelproof.errors import Inconclusive
from kernelproof.numerics.estimate import Estimate, merged, or_nearest
from kernelproof.numerics.formats import BF16, FP16, FP32, Array, DType, coarser
from kernelproof.torch.tensors import all_of, end_of

NARROW = {torch.float16: FP16, torch.bfloat16: BF16}
_FIELDS = {"error": np.float64, "ratio": np.float32, "common": np.float32}


def tensor_of(array: Any) -> Any:
    array = np.asarray(array)
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def in_numpy(function: Any) -> Callable[..., Array]:
    return lambda *arrays: function(*map(tensor_of, arrays)).numpy()


def array_of(tensor: Any) -> Array:
    """Floats come as float64."""
    kind = torch.float64 if tensor.is_floating_point() else tensor.dtype
    array: Array = tensor.detach().to("cpu", kind, copy=True).numpy()
    return array


def _view(flat: Array, tensor: Any) -> Array:
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), flat.dtype)
    offset, *steps = (n * flat.itemsize for n in (tensor.storage_offset(), *tensor.stride()))
    return np.ndarray(tuple(tensor.shape), flat.dtype, flat.data, offset, steps)


@dataclass
class _Shadow:
    flat: Estimate
    dtype: Any
    is_given: bool = False  # the reference did not make it
    lifted: range = range(0)  # the part of a given one whose numbers it has
    written: Any = None  # which elements of a given one it has written
    was_read: bool = False  # before it was written


def _lift(shadow: _Shadow, tensor: Any) -> None:
    """Only as far as it is used, since a tensor may be a small part of a pool."""
    first, end, old = tensor.storage_offset(), end_of(tensor), shadow.lifted
    for start, stop in ((first, old.start), (old.stop, end)) if old else ((first, end),):
        if start < stop:
            part = all_of(tensor.untyped_storage(), tensor.dtype)[start:stop]
            torch.from_numpy(shadow.flat.value[start:stop]).copy_(part)
    shadow.lifted = range(min(first, old.start), max(end, old.stop)) if old else range(first, end)


class Shadows:
    def __init__(self) -> None:
        self._by_storage: weakref.WeakKeyDictionary[Any, _Shadow] = weakref.WeakKeyDictionary()
        self.input_type: DType = FP32  # the least precise that a matrix product may take
        self.narrowest: DType = FP32  # of all the types that it reads or rounds to

    def _of(self, tensor: Any) -> _Shadow:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
            raise Inconclusive("there are no rules for sparse, nested or quantised tensors")
        storage = tensor.untyped_storage()
        shadow = self._by_storage.get(storage)
        is_real = shadow is None or (shadow.is_given and shadow.written is None)
        if shadow is None or (is_real and shadow.dtype != tensor.dtype):
            shadow = self._by_storage[storage] = self._given(tensor)
        if shadow.is_given and tensor.numel():
            _lift(shadow, tensor)
        return shadow

    def _given(self, tensor: Any) -> _Shadow:
        whole = all_of(tensor.untyped_storage(), tensor.dtype)
        if tensor.dtype == torch.float64:
            flat = or_nearest(Estimate(array_of(whole)), FP32).moved(np.array)
            return _Shadow(flat, tensor.dtype, True, range(len(whole)))
        narrow = None
        if tensor.is_floating_point() and tensor.element_size() <= 2:
            narrow = NARROW.get(tensor.dtype, BF16)  # which holds every FP8 number
        self.input_type = coarser(self.input_type, narrow)
        self.narrowest = coarser(self.narrowest, narrow)
        flat = Estimate(np.empty(len(whole), array_of(whole[:0]).dtype), fits=narrow)
        return _Shadow(flat, tensor.dtype, is_given=True)

    def read(self, tensor: Any) -> Estimate:
        shadow = self._of(tensor)
        if shadow.written is None or not _view(shadow.written, tensor).all():
            shadow.was_read = True
        x = shadow.flat.moved(lambda field: _view(field, tensor))
        if tensor.is_neg():
            x = replace(x, value=np.asarray(-x.value))
        if x.is_exact or not (x.error.flat[:16].any() or x.error.any()):
            return Estimate(x.value, is_constant=x.is_constant, fits=x.fits)
        return replace(x, lump=max(x.lump, 1 / x.value.size))

    def attach(self, tensor: Any, x: Estimate) -> None:
        """Gives a new tensor its numbers. Nothing else may hold the arrays."""

        def flattened(field: Array) -> Array:
            field = np.asarray(field)
            if tensor.is_contiguous() and field.flags.c_contiguous and field.flags.writeable:
                return field.reshape(-1)
            flat = np.empty(tensor.untyped_storage().nbytes() // tensor.element_size(), field.dtype)
            _view(flat, tensor)[...] = field
            return flat

        self.narrowest = coarser(self.narrowest, x.fits)
        self._by_storage[tensor.untyped_storage()] = _Shadow(x.moved(flattened), tensor.dtype)
        if not tensor.is_floating_point():  # torch reads lengths and indices behind our back
            tensor.copy_(tensor_of(x.value))

    def write(self, tensor: Any, x: Estimate) -> None:
        """The memory of a tensor that was given stays as it is."""
        shadow = self._of(tensor)
        old, self.narrowest = shadow.flat, coarser(self.narrowest, x.fits)
        _view(old.value, tensor)[...] = x.value
        fields = {}
        for name, kind in _FIELDS.items():
            flat, new = getattr(old, name), getattr(x, name)
            if flat is None and new is not None:
                flat = np.zeros(old.value.size, kind)
            if flat is not None:
                _view(flat, tensor)[...] = 0 if new is None else new
            fields[name] = flat
        history = x
        if tensor.numel() < old.value.size:
            history = merged(lambda *_: np.zeros(0), [old, x])
            history = replace(history, lump=max(old.lump, x.lump))
        shadow.flat = replace(history, value=old.value, **fields)
        if shadow.is_given:
            if shadow.written is None:
                shadow.written = np.zeros(old.value.size, bool)
            _view(shadow.written, tensor)[...] = True
        elif not tensor.is_floating_point():
            tensor.copy_(tensor_of(_view(old.value, tensor)))

    def fill_survivors(self) -> None:
        """A tensor that the reference made may live on in a cache, so it gets its values."""
        for storage, shadow in list(self._by_storage.items()):
            if not shadow.is_given and shadow.dtype.is_floating_point:
                all_of(storage, shadow.dtype)[: shadow.flat.value.size] = tensor_of(
                    shadow.flat.value
                )

    def holds_real_bits(self, tensor: Any) -> bool:
        shadow = self._by_storage.get(tensor.untyped_storage())
        return shadow is None or (shadow.is_given and shadow.written is None)

    def was_written(self, tensor: Any) -> bool:
        written = None if self.holds_real_bits(tensor) else self._of(tensor).written
        return written is not None and bool(_view(written, tensor).any() or not tensor.numel())

    def wrote_beside(self, tensors: list[Any]) -> bool:
        own = {each.untyped_storage() for each in tensors}
        return any(it.written is not None for at, it in self._by_storage.items() if at not in own)

    def was_only_written(self, tensor: Any) -> bool:
        """All of it, so that what it held before does not matter."""
        shadow = self._of(tensor)
        return not shadow.was_read and bool(_view(shadow.written, tensor).all())
