"""Rules for the ops that work on each element alone."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from kernelproof.numerics.estimate import Estimate, applied, as_fp32, merged
from kernelproof.numerics.formats import Array
from kernelproof.numerics.rules import smooth
from kernelproof.torch.traced.shadows import in_numpy
from kernelproof.torch.traced.step import Step, rule

_MOST_FACTORS = 4  # of a whole power that is taken as a product

_BY_TABLE = {"neg": "negative", "abs": "absolute", "mul": "multiply"}
_STEPS: dict[str, Any] = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc}
_COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _function(name: str, x: Estimate, fast: Any = None) -> Estimate:
    """By our table's rule, with torch's own value."""
    x = as_fp32(x)
    return applied(name, x, value=in_numpy(fast or getattr(torch, name))(x.value))


def exp(x: Estimate) -> Estimate:
    return _function("exp", x)


def _scaled(x: Estimate, factor: Any) -> Estimate:
    return x if as_fp32(factor).value == 1 else as_fp32(x) * factor


@rule("neg abs maximum minimum", rounds=False, promotes=True)
@rule("mul", promotes=True)
def _by_table(step: Step, *operands: Estimate) -> Estimate:
    result = applied(_BY_TABLE.get(step.name, step.name), *operands)
    return result if step.name == "mul" else _fitting(result, operands)


def _fitting(result: Estimate, operands: Any) -> Estimate:
    return replace(result, fits=operands[0].fits)


@rule("sqrt exp log sin cos tanh sigmoid")
def _named_alike(step: Step, x: Estimate) -> Estimate:
    return _function(step.name, x)


@rule("add sub rsub", promotes=True)
def _add(step: Step, x: Estimate, other: Estimate, alpha: Any = 1) -> Any:
    if step.dtypes == [torch.bool]:
        return _logic(replace(step, op=torch.ops.aten.logical_or.default), x, other)
    x, other = (other, x) if step.name == "rsub" else (x, other)
    return applied("add" if step.name == "add" else "subtract", x, _scaled(other, alpha))


@rule("div floor_divide", promotes=True)
def _divide(step: Step, x: Estimate, other: Estimate, rounding_mode: str | None = None) -> Estimate:
    mode = "floor" if step.name == "floor_divide" else rounding_mode
    quotient = as_fp32(x) / other
    return step.stepped(_STEPS[mode], step.cast(quotient, _float_of(step))) if mode else quotient


def _float_of(step: Step) -> Any:
    return step.dtypes[0] if step.dtypes[0].is_floating_point else torch.float32


@rule("remainder fmod", promotes=True)
def _remainder(step: Step, x: Estimate, other: Estimate) -> Estimate:
    whole = step.stepped(np.floor if step.name == "remainder" else np.trunc, as_fp32(x) / other)
    return as_fp32(x) - whole * other


@rule("reciprocal")
def _reciprocal(step: Step, x: Estimate) -> Estimate:
    return applied("divide", 1, x)


@rule("rsqrt")
def _rsqrt(step: Step, x: Estimate) -> Estimate:
    return applied("divide", 1, _function("sqrt", x))


@rule("pow", promotes=True)
def _power(step: Step, x: Estimate, exponent: Estimate) -> Estimate:
    x, power = as_fp32(x), float(exponent.value.flat[0]) if exponent.value.size == 1 else math.nan
    if not (exponent.is_exact and 0 < abs(power) <= _MOST_FACTORS and 2 * power % 1 == 0):
        # A fast power is exp(y · log x), and the logarithm's error is absolute.
        result = applied(smooth(in_numpy(torch.pow), is_relative=True), x, exponent)
        noise = applied("log", Estimate(np.ones(()) * 2)) - math.log(2)
        return result * exp(noise * replace(exponent, error=None, common=None))
    factors = [x] * int(abs(power)) + ([_function("sqrt", x)] if power % 1 else [])
    product = reduce(Estimate.__mul__, factors)
    product = product if power > 0 else applied("divide", 1, product)
    shape = np.broadcast_shapes(x.value.shape, exponent.value.shape)
    return product.moved(lambda field: np.broadcast_to(field, shape))


@rule("exp2 expm1 log1p log2 log10")
def _from_exp_or_log(step: Step, x: Estimate) -> Estimate:
    """A fast one is made from exp or log, and cancels as they then do."""
    x = as_fp32(x)
    made = {
        "exp2": lambda: exp(x * math.log(2)),
        "expm1": lambda: exp(x) - 1,
        "log1p": lambda: _function("log", x + 1),
        "log2": lambda: _function("log", x) / math.log(2),
        "log10": lambda: _function("log", x) / math.log(10),
    }[step.name]()
    return replace(made, value=step.run(self=x.value))


@rule("silu")
def _silu(step: Step, x: Estimate) -> Estimate:
    return x * _function("sigmoid", x)


@rule("gelu")
def _gelu(step: Step, x: Estimate, approximate: str) -> Estimate:
    if approximate == "none":
        return x * _function("normal_cdf", x, torch.special.ndtr)
    return x * _function("sigmoid", x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))


@rule(
    """
    acos acosh asin asinh atan atan2 atanh cosh sinh tan erf erfc erfinv hypot lgamma digamma i0
    igamma igammac sinc special_bessel_j0 special_bessel_j1 special_erfcx special_i0e special_i1
    special_i1e special_log_ndtr special_ndtri special_spherical_bessel_j0 special_zeta
""",
    promotes=True,
)
def _special(step: Step, *operands: Estimate) -> Estimate:
    return applied(smooth(in_numpy(step.op.overloadpacket)), *operands)


@rule("floor ceil trunc sign sgn round")
def _stepping(step: Step, x: Estimate, decimals: int = 0) -> Estimate:
    function = {**_STEPS, "round": np.rint}.get(step.name, lambda v: np.nan_to_num(np.sign(v)))
    if not decimals:
        return step.stepped(function, x)
    return step.stepped(function, step.cast(x * 10.0**decimals, step.dtypes[0])) / 10.0**decimals


@rule("relu clamp hardtanh", rounds=False, promotes=True)
def _clamp(step: Step, x: Estimate, least: Any = 0, most: Any = None) -> Estimate:
    raised = x if least is None else applied("maximum", x, least)
    return _fitting(raised if most is None else applied("minimum", raised, most), [x])


rule("clamp_min", rounds=False, promotes=True)(_clamp)


@rule("clamp_max", rounds=False, promotes=True)
def _clamp_max(step: Step, x: Estimate, most: Estimate) -> Estimate:
    return _clamp(step, x, None, most)


def _truth(value: Any, is_close: Any, operands: Any) -> Estimate:
    result = Estimate(np.asarray(value), is_constant=all(x.is_constant for x in operands))
    if not np.any(is_close):
        return result
    lump = max(x.lump for x in operands)
    return replace(result, lump=lump).within(np.asarray(is_close, np.float64), 0.5)


def compared(step: Step, name: str, a: Estimate, b: Estimate) -> Estimate:
    if a.is_exact and b.is_exact:
        return _truth(_COMPARISONS[name](a.value, b.value), False, [a, b])
    step.manner.steps.add(step.name)
    if step.manner.decides_steps:
        return _truth(_COMPARISONS[name](*map(step.manner.nudged, (a, b))), False, [a, b])
    reach = sum(x.error for x in (a, b) if not x.is_exact)
    with np.errstate(invalid="ignore"):
        gap = np.abs(np.subtract(a.value, b.value, dtype=np.float64))
    is_close = (gap <= reach) & (reach > 0)
    if not (a.is_exact or b.is_exact):
        is_close &= gap > 0  # it is one number, as in `x == x.max()`
    return _truth(_COMPARISONS[name](a.value, b.value), is_close, [a, b])


@rule(" ".join(_COMPARISONS), rounds=False, promotes=True)
def _compare(step: Step, a: Estimate, b: Estimate) -> Estimate:
    return compared(step, step.name, a, b)


def as_bool(step: Step, x: Estimate) -> Estimate:
    return x if x.value.dtype == bool else compared(step, "ne", x, as_fp32(0))


@rule("logical_and logical_or logical_xor logical_not any all", rounds=False)
@rule("bitwise_and bitwise_or bitwise_xor bitwise_not", rounds=False)
def _logic(step: Step, x: Estimate, *more: Any) -> Any:
    if step.name.startswith("bitwise") and step.dtypes != [torch.bool]:
        return NotImplemented
    is_pair = step.name not in ("any", "all") and bool(more)
    operands = [as_bool(step, as_fp32(e) if np.isscalar(e) else e) for e in (x, *more[:is_pair])]

    def result(*values: Array) -> Array:
        arguments = dict(zip(step.arguments, values, strict=False))
        own = step if not is_pair else replace(step, arguments=arguments)
        return np.asarray(own.run(**arguments))

    value = result(*(each.value for each in operands))
    doubts = [np.asarray(False if each.is_exact else each.error > 0) for each in operands]
    if step.name.endswith("xor"):
        return _truth(value, np.broadcast_to(doubts[0] | doubts[1], value.shape), operands)
    least = result(*(each.value & ~doubt for each, doubt in zip(operands, doubts, strict=True)))
    most = result(*(each.value | doubt for each, doubt in zip(operands, doubts, strict=True)))
    return _truth(value, least != most, operands)


@rule("isnan isinf isposinf isneginf", rounds=False)
def _classify(step: Step, x: Estimate) -> Estimate:
    return Estimate(step.run())


@rule("where", rounds=False)
def where(step: Step, condition: Estimate, a: Any, b: Any) -> Estimate:
    """Where the condition is too close to call, the error reaches to the other side."""
    sides = [
        step.cast(x if isinstance(x, Estimate) else as_fp32(x), step.dtypes[0]) for x in (a, b)
    ]
    chosen = merged(lambda a, b: np.where(condition.value, a, b), sides)
    chosen = replace(chosen, is_constant=chosen.is_constant and condition.is_constant)
    if condition.is_exact:
        return chosen
    other = merged(lambda a, b: np.where(condition.value, b, a), sides)
    with np.errstate(invalid="ignore"):
        gap = np.abs(np.subtract(other.value, chosen.value, dtype=np.float64))
        gap += np.abs(chosen.value) * (chosen.fits.unit_roundoff if chosen.fits else 0)
    is_close = (condition.error > 0) & np.isfinite(gap)  # the rest is left to a run that decides
    if chosen.is_exact:
        return chosen.within(np.where(is_close, gap, 0), 0.5)
    error = np.where(is_close, np.maximum(gap + other.error, chosen.error), chosen.error)
    return chosen.within(error, np.where(is_close, np.float32(0.5), chosen.ratio))


@rule("masked_fill", rounds=False)
def _masked_fill(step: Step, x: Estimate, mask: Estimate, value: Any) -> Estimate:
    return where(step, mask, value, x)


@rule("_to_copy copy", rounds=False)
def copy(step: Step, x: Estimate, source: Any = None) -> Estimate:
    shape, x = x.value.shape, source if isinstance(source, Estimate) else x
    cast = as_bool(step, x) if step.dtypes == [torch.bool] else step.cast(x, step.dtypes[0])
    return cast if cast.value.shape == shape else cast.moved(lambda f: np.broadcast_to(f, shape))
