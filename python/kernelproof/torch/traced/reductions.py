"""Rules for the ops that add or multiply many elements."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from kernelproof.numerics.estimate import (
    LEAST,
    UNIFORM,
    Estimate,
    applied,
    as_fp32,
    merged,
    signs_like,
)
from kernelproof.numerics.expected import EPS32
from kernelproof.numerics.formats import FP32, Array, DType
from kernelproof.numerics.sums import along, contracted, gathered, multiplied, summed
from kernelproof.torch.traced.pointwise import exp
from kernelproof.torch.traced.shadows import NARROW, in_numpy
from kernelproof.torch.traced.step import Step, axes_of, rule

aten = torch.ops.aten

# It has 11 bits, but hardware may cut the others off, which errs as rounding to 10 does.
_TF32 = DType("tf32", "", 4, precision=10, exponent_bits=8)


def _term(step: Step, x: Estimate) -> Estimate:
    """With `dtype=`, an op casts before it adds."""
    return step.cast(x, step.dtypes[0]) if step.dtypes[0] in NARROW else as_fp32(x)


def _summed(step: Step, x: Estimate, is_running: bool = False) -> Estimate:
    manner = step.manner
    manner.longest_sum = max(manner.longest_sum, x.value.shape[-1])
    return summed(x, manner.accumulator, manner.may_sort, is_running)


def _total(step: Step, x: Estimate, axes: list[int], keepdim: bool = True) -> Estimate:
    return along(x, axes, partial(_summed, step), keepdim)


@rule("sum mean")
def _sum(step: Step, x: Estimate, dim: Any = None, keepdim: bool = False) -> Estimate:
    axes = axes_of(x, dim)
    total = _total(step, _term(step, x), axes, keepdim)
    return total / math.prod(x.value.shape[axis] for axis in axes) if step.name == "mean" else total


@rule("prod")
def _product(step: Step, x: Estimate, dim: Any = None, keepdim: bool = False) -> Estimate:
    return along(_term(step, x), axes_of(x, dim), multiplied, keepdim)


@rule("cumsum cumprod")
def _running(step: Step, x: Estimate, dim: int) -> Estimate:
    shape = x.value.shape
    x = _term(step, x).moved(lambda field: np.moveaxis(np.atleast_1d(field), dim, -1))
    result = _summed(step, x, True) if step.name == "cumsum" else multiplied(x, True)
    return result.moved(lambda field: np.moveaxis(field, -1, dim).reshape(shape))


def _shift(x: Estimate, axes: list[int]) -> Estimate:
    """The greatest element. Its error cancels, so it has none."""
    most = np.asarray(x.value.max(tuple(axes), keepdims=True, initial=-np.inf))
    return Estimate(np.where(np.isinf(most), 0.0, most))


@rule("_softmax _safe_softmax _log_softmax")
def _softmax(step: Step, x: Estimate, dim: int, half_to_float: bool = False) -> Estimate:
    axes = axes_of(x, dim)
    powers = exp(as_fp32(x) - _shift(x, axes))
    total = _total(step, powers, axes)
    total = replace(total, value=np.where(np.isinf(total.value), np.nan, total.value))
    if step.name == "_log_softmax":
        logarithm = applied("log", total)
        # A kernel may as well subtract the whole log-sum-exp.
        return as_fp32(x) - (logarithm + _shift(x, axes))
    if step.name == "_safe_softmax":  # a row that is all masked gives zeros
        total = replace(total, value=np.where(total.value == 0, 1.0, total.value))
    return powers / total


@rule("_softmax_backward_data")
def _softmax_backward(step: Step, grad: Estimate, p: Estimate, dim: int, dtype: Any) -> Estimate:
    axes = axes_of(p, dim)
    offset = _total(step, grad * p, axes)
    if not grad.is_exact and step.input_type != FP32:
        # Flash attention takes the offset from its stored output, which is rounded.
        error = np.sqrt(np.square(grad.value).mean(tuple(axes), keepdims=True))
        error *= step.input_type.unit_roundoff
        taken = error * signs_like(error) * UNIFORM * step.manner.rounds_operands
        offset += Estimate(taken).within(2 * error)
    return p * (grad - offset)


@rule("logsumexp")
def _logsumexp(step: Step, x: Estimate, dim: Any, keepdim: bool) -> Estimate:
    x, axes = as_fp32(x), axes_of(x, dim)
    shift = _shift(x, axes)
    result = applied("log", _total(step, exp(x - shift), axes)) + shift
    return result if keepdim else result.moved(lambda field: field.squeeze(tuple(axes)))


@rule("var var_mean std std_mean")
def _variance(
    step: Step, x: Estimate, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    if isinstance(correction, bool) or isinstance(dim, bool):  # the overloads with `unbiased`
        return NotImplemented
    axes = axes_of(x, dim)
    count = math.prod(x.value.shape[axis] for axis in axes)
    mean = _total(step, x, axes) / count
    centred = x - mean
    squares = _total(step, centred * centred, axes, keepdim)
    spread = squares / max(count - (1 if correction is None else correction), 0)
    spread = applied("sqrt", spread) if step.name.startswith("std") else spread
    mean = mean.moved(lambda field: field.reshape(spread.value.shape))
    return (spread, mean) if step.name.endswith("mean") else spread


def _products(step: Step, contract: Any, a: Estimate, b: Estimate, count: int) -> Estimate:
    """Its operands may be rounded to the inputs' type, as a tensor core needs."""

    def operand(x: Estimate) -> Estimate:
        x = as_fp32(x)
        if x.fits or (step.input_type == FP32 and not step.manner.tf32):
            return x
        if step.input_type != FP32:
            return step.manner.rounded(x, step.input_type, step.manner.rounds_operands)
        return step.manner.rounded(
            x.within(np.full(x.value.shape, LEAST)) if x.is_exact else x, _TF32
        )

    a, b = operand(a), operand(b)
    on_tensor_cores = bool(a.fits and b.fits)
    manner = step.manner
    manner.longest_product = max(manner.longest_product, count)
    return contracted(
        in_numpy(contract), a, b, count, manner.accumulator, on_tensor_cores, manner.may_sort
    )


@rule("mm bmm mv dot vdot")
def _matmul(step: Step, a: Estimate, b: Estimate, out_dtype: Any = None) -> Estimate:
    return _products(step, torch.matmul, a, b, a.value.shape[-1])


@rule("addmm baddbmm addmv")
def _addmm(step: Step, x: Estimate, a: Estimate, b: Estimate, beta: Any, alpha: Any) -> Estimate:
    product = _matmul(step, a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (x if beta == 1 else x * beta)


@rule("convolution")
def _convolution(
    step: Step, x: Estimate, weight: Estimate, bias: Estimate | None, *how: Any
) -> Estimate:
    first, second, *window = weight.value.shape
    channels = first // how[5] if how[3] else second  # by the groups, if it is transposed

    def convolve(x: Any, weight: Any) -> Any:
        return aten.convolution(x, weight, None, *how)

    result = _products(step, convolve, x, weight, channels * math.prod(window))
    if bias is None:
        return result
    return result + bias.moved(lambda field: field.reshape(-1, *[1] * len(window)))


@rule("convolution_backward")
def _convolution_backward(
    step: Step, grad: Estimate, x: Estimate, weight: Estimate, *how: Any
) -> Any:
    *how, wanted = how  # type: ignore[assignment]
    by_channel = [axis for axis in range(grad.value.ndim) if axis != 1]
    channels, groups = grad.value.shape[1], how[-1]

    def for_input(grad: Any, weight: Any) -> Any:
        return aten.convolution_backward(
            grad, grad.new_empty(x.value.shape), weight, *how, [True, False, False]
        )[0]

    def for_weight(grad: Any, x: Any) -> Any:
        shaped = grad.new_empty(weight.value.shape)
        return aten.convolution_backward(grad, x, shaped, *how, [False, True, False])[1]

    to_input = channels // groups * math.prod(weight.value.shape[2:])
    return (
        _products(step, for_input, grad, weight, to_input) if wanted[0] else None,
        _products(step, for_weight, grad, x, grad.value.size // channels) if wanted[1] else None,
        _total(step, grad, by_channel, False) if wanted[2] else None,
    )


def _on(step: Step, name: str, **fixed: Any) -> Callable[[Array], Array]:
    return lambda data: step.run(**{name: data}, **fixed)


@rule("avg_pool2d avg_pool3d")
def _average_pool(step: Step, x: Estimate, window: list[int], *_: Any) -> Estimate:
    add, ones = _on(step, "self", divisor_override=1), np.ones(x.value.shape)
    divisor = Estimate(np.rint(add(ones) / step.run(self=ones)))
    return gathered(add, x, add(ones), step.manner.accumulator) / divisor


@rule("""
    _adaptive_avg_pool2d _adaptive_avg_pool3d _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward avg_pool2d_backward avg_pool3d_backward col2im unfold_backward
    reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad1d_backward replication_pad2d_backward replication_pad3d_backward
    upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward
    _upsample_nearest_exact1d_backward _upsample_nearest_exact2d_backward
    _upsample_nearest_exact3d_backward
""")
def _weighted_sum(step: Step, x: Estimate, *_: Any) -> Estimate:
    """Of the first argument's elements. Windows overlap, so the count of terms is a bound."""
    add = _on(step, next(iter(step.arguments)))
    weights = add(np.ones(x.value.shape))
    count = 8 * math.ceil(x.value.size / max(weights.size, 1)) + np.max(weights, initial=0)
    window = step.arguments.get("kernel_size", ())
    return gathered(add, x, count + math.prod(window) * len(window), step.manner.accumulator)


@rule("upsample_linear1d upsample_bilinear2d upsample_trilinear3d")
@rule("upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward")
def _interpolate(step: Step, x: Estimate, *more: Any) -> Estimate:
    """Each coordinate is rounded, which moves weight to a neighbour."""
    result = _weighted_sum(step, x, *more)
    if result.is_exact:
        return result
    spatial = tuple(range(2, x.value.ndim))
    reach = 4 * EPS32 * sum(map(max, x.value.shape[2:], result.value.shape[2:]))
    largest = np.abs(np.nan_to_num(x.value)).max(spatial, keepdims=True)
    return result + Estimate(np.zeros(largest.shape)).within(reach * largest)


@rule("index_add scatter_add", rounds=False)
def scatter_add(step: Step, x: Estimate, *_: Any) -> Estimate:
    """In a 16-bit type each addition may round, as atomics do."""
    [name] = step.arguments.keys() & {"source", "src", "values"}
    alpha, dtype = step.arguments.get("alpha", 1), step.dtypes[0]
    source, x = as_fp32(step.arguments[name]), as_fp32(x)
    source = source if alpha == 1 else step.cast(source * alpha, dtype)
    plain = {"alpha": 1} if "alpha" in step.arguments else {}
    both, add = step.scattering(x, source, **plain)
    additions = add(np.ones(both.value.size)) - 1
    total = step.cast(gathered(add, both, additions, NARROW.get(dtype, FP32)), dtype)
    if not dtype.is_floating_point:
        return total
    return merged(lambda new, old: np.where(additions > 0, new, old), [total, x])
