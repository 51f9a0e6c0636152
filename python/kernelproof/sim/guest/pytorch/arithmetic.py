"""What each operator computes, on CPU tensors, with the types and roundings that it has on CUDA."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from .recurrent import CELLS
from .values import items_in, mapped, names

Values = list[Any]  # an operator's arguments, in the order of its schema
_HALVES = (torch.float16, torch.bfloat16)

# On CUDA these work in fp32 and round once. The CPU rounds scalars or partial sums, or is slow.
_WIDE = names(
    "add sub rsub mul div addcmul addcdiv lerp pow mm bmm addmm baddbmm addbmm addmv dot vdot "
    "_addmm_activation convolution _convolution convolution_backward cumsum cumprod prod mean "
    "linalg_vector_norm nll_loss_forward mse_loss embedding_dense_backward"
)
# These take fp32 statistics and weights beside 16-bit inputs, and give such statistics.
_NORMS = names(
    "native_layer_norm native_batch_norm _native_batch_norm_legit _batch_norm_with_update "
    "_fused_rms_norm native_layer_norm_backward native_batch_norm_backward batch_norm_backward "
    "_fused_rms_norm_backward"
)


class LackingError(NotImplementedError):
    """The host cannot compute the operator."""


def _softmax(op: Any, x: torch.Tensor, dim: int, half_to_float: bool, **out: Any) -> Any:
    return op(x.float() if half_to_float else x, dim, False, **out)


def _softmax_backward(op: Any, grad: Any, y: Any, dim: int, dtype: Any, **out: Any) -> Any:
    result = op.overloadpacket.default(grad, y, dim, grad.dtype).to(dtype)
    return next(iter(out.values())).resize_(result.shape).copy_(result) if out else result


def _product_of_another_type(op: Any, *arguments: Any, out: Any = None, **scales: Any) -> Any:
    *operands, dtype = arguments
    result = op.overloadpacket.default(*(it.float() for it in operands), **scales).to(dtype)
    return result if out is None else out.resize_(result.shape).copy_(result)


def _histogram(op: Any, x: torch.Tensor, *arguments: Any, **out: Any) -> Any:
    if x.is_floating_point():
        return op(x, *arguments, **out)
    counts = op.overloadpacket.default(x.double(), *arguments).to(x.dtype)
    return out["out"].resize_(counts.shape).copy_(counts) if out else counts


def _division(op: Any, x: Any, divisor: Any, *arguments: Any, **options: Any) -> Any:
    """A GPU does not trap on a whole number over 0, but gives something for a mask to drop."""
    if isinstance(divisor, torch.Tensor) and _is_whole(x) and _is_whole(divisor):
        is_true_division = op.overloadpacket.__name__[:3] == "div" and not options.get(
            "rounding_mode"
        )
        divisor = divisor if is_true_division else divisor.masked_fill(divisor == 0, 1)
    return op(x, divisor, *arguments, **options)


def _is_whole(value: Any) -> bool:
    return not (
        torch.result_type(value, 1).is_floating_point or torch.result_type(value, 1).is_complex
    )


def _own_version(op: Any, name: str) -> Callable[..., Any] | None:
    if name == "histc":
        return _histogram
    if name in ("div", "floor_divide", "remainder", "fmod"):
        return _division
    if name in ("_softmax", "_log_softmax"):
        return _softmax
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return _softmax_backward
    if name in ("mm", "bmm", "addmm", "baddbmm") and op._overloadname.startswith("dtype"):
        return _product_of_another_type
    return None


class Arithmetic:
    def __init__(self, op: Any, name: str, written: list[int]) -> None:
        """`name` has no trailing underscore, and `written` holds the places of what is changed."""
        self._op, self._name, self._written = op, name, written
        self._names = [argument.name for argument in op._schema.arguments]
        self._positional = sum(not argument.kwarg_only for argument in op._schema.arguments)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        op = self._op
        if self._name in CELLS:
            return CELLS[self._name]
        if own := _own_version(op, self._name):
            return functools.partial(own, op)
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU"):
            return op  # type: ignore[no-any-return]
        if decomposition := importlib.import_module("torch._decomp").decomposition_table.get(op):
            return decomposition  # type: ignore[no-any-return]
        raise LackingError(f"the simulator lacks {op.name()}, which torch computes only on a GPU")

    def call(self, function: Callable[..., Any], values: Values) -> Any:
        named = zip(self._names[self._positional :], values[self._positional :], strict=True)
        return function(*values[: self._positional], **dict(named))

    def __call__(self, values: Values) -> Any:
        half = self._half_type(values)
        if half and (self._name in _WIDE or self._name in _NORMS):
            return self._in_fp32(values, half)
        try:
            return self.call(self._function, values)
        except RuntimeError as error:
            if not half or "not implemented for" not in str(error):
                raise
        return self._in_fp32(values, half)

    def _half_type(self, values: Values) -> torch.dtype | None:
        """The 16-bit type that it works in. A mix of types is left to torch's own rules."""
        floats = [it for it in items_in(values) if it.is_floating_point() or it.is_complex()]
        types = [it.dtype for it in floats if it.dim()] or [it.dtype for it in floats]
        if self._name in _NORMS:
            types = types[:1]
        types += [value for value in values if isinstance(value, torch.dtype)]
        return types[0] if len(set(types)) == 1 and types[0] in _HALVES else None

    def _in_fp32(self, values: Values, half: torch.dtype) -> Any:
        wide = mapped(values, lambda it: it.float() if it.dtype == half else it)
        wide = [torch.float32 if value is half else value for value in wide]
        results = self.call(self._function, wide)
        originals = {}
        for place in self._written:
            for own, twin in zip(items_in(values[place]), items_in(wide[place]), strict=True):
                if own.shape != twin.shape:
                    own.resize_(twin.shape)
                originals[id(twin)] = own.copy_(twin)

        def narrow(result: torch.Tensor, dtype: torch.dtype = half) -> torch.Tensor:
            if id(result) in originals:
                return originals[id(result)]
            return result.to(dtype) if result.dtype == torch.float32 else result

        if self._name not in _NORMS:
            return mapped(results, narrow)
        weight = values[self._names.index("weight")]
        is_gradient = self._name.endswith("backward") and weight is not None
        rest = weight.dtype if is_gradient else torch.float32
        return mapped(results[0], narrow), *mapped(results[1:], lambda it: narrow(it, rest))
