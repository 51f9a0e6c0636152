"""The ops that make tensors, write into them, or take their numbers out of torch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from kernelproof.errors import Inconclusive
from kernelproof.numerics.estimate import UNKNOWN, Estimate, or_nearest
from kernelproof.numerics.expected import EPS32
from kernelproof.numerics.formats import FP32
from kernelproof.torch.traced import pointwise
from kernelproof.torch.traced.complex_numbers import parts_of
from kernelproof.torch.traced.shadows import NARROW, Shadows, array_of, tensor_of
from kernelproof.torch.traced.step import Manner, Step

aten = torch.ops.aten

_FILLED = (
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like"),
    *("new_full", "scalar_tensor", "eye", "tril_indices", "triu_indices"),
)
_RANGES = ("arange", "linspace")
_TYPED_BY_OUT = (*_FILLED, *_RANGES, "sum", "cumsum", "mean", "prod")
_MOST_LISTED = 16  # exact floats that may go to Python: options, and not data


@dataclass
class Memory:
    mode: Any  # under which an op is traced
    shadows: Shadows
    manner: Manner

    def dispatch(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        if op is aten.view.dtype:
            return self._bits(*args)
        if name in ("resize_", "resize_as_"):
            return self._resized(args[0], args[1] if name == "resize_" else args[1].shape)
        if name == "_local_scalar_dense":
            return self.real(args[0], ".item()").item()
        if op._schema.is_mutable:
            is_plain = {torch.Tag.inplace_view, torch.Tag.nondeterministic_seeded}.isdisjoint(
                op.tags
            )
            return self._written(op, name, args, kwargs) if is_plain else NotImplemented
        if "empty" in name.split("_"):
            return self._unwritten(op(*args, **kwargs))
        if name == "_efficientzerotensor":
            return self._filled(aten.zeros.default, args, kwargs)
        if name in _RANGES:
            args = tree_map_only(torch.Tensor, lambda x: self.real(x, ".item()"), args)
        return self._filled(op, args, kwargs) if name in _FILLED + _RANGES else NotImplemented

    def _unwritten(self, tensor: Any) -> Any:
        parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        x = Estimate(array_of(torch.zeros_like(parts)), fits=NARROW.get(parts.dtype))
        x = x.within(np.full(x.value.shape, UNKNOWN))
        self.shadows.attach(parts, replace(x, lump=0.0, sources=frozenset()))
        return tensor

    def _filled(self, op: Any, args: Any, kwargs: Any) -> Any:
        tensor = op(*args, **kwargs)
        if tensor.is_complex():
            return tensor  # which is then taken as an input
        is_float = tensor.is_floating_point()
        exact = op(*args, **kwargs | {"dtype": torch.float64}) if is_float else tensor
        x = Estimate(array_of(exact), is_constant=True)
        if is_float:
            x = or_nearest(x, FP32)
            if not x.is_exact and op.overloadpacket.__name__ in _RANGES:  # start + n · step
                x = x.within(np.full(x.value.shape, 4 * EPS32 * np.abs(x.value).max()))
            x = Step(op, {}, [], self.manner).cast(x, tensor.dtype)
        self.shadows.attach(tensor, x)
        return tensor

    def _written(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        """An op in place or with `out=` is the plain one, and a copy."""
        outs = [each.name for each in op._schema.arguments if each.is_out]
        targets = [kwargs[each] for each in outs] if outs else [args[0]]
        options = {key: each for key, each in kwargs.items() if key not in outs}
        plain = name.replace("__i", "__") if name.endswith("__") else name.strip("_")
        if name == "_index_put_impl_":
            plain, args = "index_put", args[:4]
        if outs and plain in _TYPED_BY_OUT:
            options["dtype"] = options.get("dtype") or targets[0].dtype
        with self.mode:
            if name in ("copy_", "fill_", "zero_"):
                value: Any = 0 if name == "zero_" else args[1]
                is_tensor = isinstance(value, torch.Tensor)
                results = [value if is_tensor else args[0].new_full((), value)]
            elif (outs or name.endswith("_")) and plain and hasattr(aten, plain):
                results = tree_leaves(getattr(aten, plain)(*args, **options))
            else:
                return NotImplemented
        for target, result in zip(tree_leaves(targets), results, strict=True):
            self._copy(op, self._resized(target, result.shape) if outs else target, result)
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _copy(self, op: Any, target: Any, source: Any) -> None:
        if target.is_complex() or source.is_complex():
            with self.mode:
                for own, part in zip(parts_of(target), parts_of(source), strict=True):
                    own.copy_(part)
            return
        x = self.shadows.read(source)
        if source.dtype != target.dtype:
            x = pointwise.copy(Step(op, {}, [target.dtype], self.manner), x)
        is_shared = source.untyped_storage() is target.untyped_storage()
        self.shadows.write(target, x.moved(np.array) if is_shared else x)

    def _resized(self, tensor: Any, shape: Any) -> Any:
        before = tensor.untyped_storage().nbytes()
        tensor.resize_(shape)
        return tensor if tensor.untyped_storage().nbytes() == before else self._unwritten(tensor)

    def _bits(self, tensor: Any, dtype: Any) -> Any:
        """Of a tensor that the reference made, this is a copy: a write to one misses the other."""
        if dtype == tensor.dtype or self.shadows.holds_real_bits(tensor):
            return tensor.view(dtype)
        x = self.shadows.read(tensor)
        if not x.is_exact and tensor.is_floating_point() and tensor.element_size() > 1:
            raise Inconclusive("the reference takes the bits of a number that has an error")
        return tensor_of(x.value).to(tensor.device, tensor.dtype, copy=True).view(dtype)

    def real(self, tensor: Any, how: str = "") -> Any:
        """A tensor that does hold its numbers. It is refused `how`, if an error would be lost."""
        if tensor.is_complex():
            return torch.view_as_complex(self.real(torch.view_as_real(tensor), how).contiguous())
        x = self.shadows.read(tensor)
        is_data = tensor.numel() > _MOST_LISTED or how not in (".item()", ".tolist()")
        if how and tensor.is_floating_point() and (is_data or not x.is_exact):
            raise Inconclusive(f"floats lose their errors in {how}, so they must stay tensors")
        return tensor_of(x.value).to(tensor.dtype, copy=True)
