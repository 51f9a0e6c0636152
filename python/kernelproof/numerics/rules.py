"""How far each operation can move an error, when a kernel does it in fp32.

A rule takes the exact result and each operand's `Spread`, and gives the result's error. It admits
any order of a sum, fused multiply-adds, a GPU's approximate functions and flushed subnormals.
docs/bounds.md lists them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelproof.numerics.expected import EPS32, TINY32, accumulated, product_roundings
from kernelproof.numerics.formats import Array

_APPROXIMATE = 4 * EPS32  # two units in the last place, as a GPU's quotient and root have
_FUNCTION = 8 * EPS32  # of an exponential or a logarithm, and of what is built from one


class Spread(NamedTuple):
    """An operand: a kernel holds a number within `error` of `value`."""

    value: Array
    size: Array  # |value|
    error: Any  # an array, or 0 if it is exact

    @property
    def is_exact(self) -> bool:
        return isinstance(self.error, int)

    @property
    def most(self) -> Array:
        return self.size if self.is_exact else self.size + self.error


class Rule(NamedTuple):
    function: Callable[..., Array]
    error: Callable[..., Any]  # of the result's size, then the operands, then the options
    is_exact: bool = False  # it rounds nothing, so it can flush nothing


def _rounded(size: Array, moved: Any, share: Any = EPS32) -> Array:
    """The operands' errors have `moved` the result, and then it errs by a `share` of itself."""
    error: Array = size * share
    if not isinstance(moved, int):
        error += moved * (1 + share)
    return error


def _add(size: Array, a: Spread, b: Spread) -> Array:
    """Either term may be scaled first, as by log₂e, so the rounding goes with the terms."""
    return _rounded(a.size + b.size, a.error + b.error, 2 * EPS32)


def _moved_product(a: Spread, b: Spread, multiply: Callable[..., Any]) -> Any:
    if a.is_exact:
        return 0 if b.is_exact else multiply(a.size, b.error)
    by_a = multiply(a.error, b.most)
    return by_a if b.is_exact else by_a + multiply(a.size, b.error)


def _multiply(size: Array, a: Spread, b: Spread) -> Array:
    return _rounded(size, _moved_product(a, b, np.multiply))


def _divide(size: Array, a: Spread, b: Spread) -> Array:
    least = np.maximum(b.size - b.error, 0)
    share = b.error / least * (1 + _APPROXIMATE) + _APPROXIMATE
    error: Array = size * share
    return error if a.is_exact else error + a.error * ((1 + _APPROXIMATE) / least)


def _root(size: Array, a: Spread) -> Array:
    moved = np.maximum(size - np.sqrt(np.maximum(a.size - a.error, 0)), np.sqrt(a.most) - size)
    return _rounded(size, moved, _APPROXIMATE)


def _exp(size: Array, a: Spread) -> Array:
    """Scaling the exponent by log₂e rounds it twice, and its error is the power's relative one."""
    error: Array = size * np.expm1(a.error + 2 * EPS32 * a.most + _FUNCTION)
    return error


def _log(size: Array, a: Spread) -> Array:
    """A GPU's logarithm has an absolute error near 1."""
    return _rounded(size + 1, -np.log1p(-np.minimum(a.error / a.size, 1)), _FUNCTION)


def _saturating(slope: Callable[[Array], Array]) -> Callable[..., Array]:
    """For a function up to 1 in size that flattens away from 0. `1 + erf` and `1 - 2 / (1 + exp)`
    cancel, so its error is absolute."""

    def rule(size: Array, a: Spread) -> Array:
        moved = 0 if a.is_exact else a.error * slope(np.maximum(a.size - a.error, 0))
        return _rounded(size, moved, 7 * EPS32) + _FUNCTION

    return rule


def _wave(size: Array, a: Spread) -> Array:
    """A GPU turns the angle into revolutions first."""
    error: Array = a.error + 2 * EPS32 * a.most + 2 * _FUNCTION
    return error


def _extreme(size: Array, a: Spread, b: Spread, sign: int) -> Array:
    """The other operand counts only as far as it could come out ahead."""
    lead = sign * (a.value - b.value)
    return np.asarray(np.fmax(a.error + np.minimum(lead, 0), b.error - np.maximum(lead, 0)))


def _extreme_of(size: Array, a: Spread, sign: int, **along: Any) -> Any:
    if a.is_exact:
        return 0
    values = sign * a.value
    lag = values.max(along["axis"], keepdims=True, initial=-np.inf) - values
    return np.fmax.reduce(a.error - lag, initial=0, **along)


def _sum(size: Array, a: Spread, **along: Any) -> Array:
    """In any order, a term passes through at most as many roundings as there are terms."""
    moved = 0 if a.is_exact else a.error.sum(**along)
    count = a.size.size // max(size.size, 1)
    return _rounded(a.size.sum(**along), moved, float(accumulated(count)))


def _products(size: Array, a: Spread, b: Spread, contract: Callable[..., Array]) -> Any:
    """`contract` sums products of their elements, as a matrix product does."""
    count = np.max(contract(np.ones(a.size.shape), np.ones(b.size.shape)), initial=0)
    moved, terms = _moved_product(a, b, contract), contract(a.size, b.size)
    return (
        _rounded(terms, moved, float(accumulated(product_roundings(count) + 1)))
        + 2 * count * TINY32
    )


def _running_sum(size: Array, a: Spread, axis: int) -> Any:
    counts = np.ones(size.shape).cumsum(axis)
    moved = 0 if a.is_exact else a.error.cumsum(axis)
    return _rounded(a.size.cumsum(axis), moved, accumulated(counts)) + counts * TINY32


def stepping(function: Callable[[Array], Array]) -> Rule:
    """For a function that only rises. Near a step, either side is right."""

    def error(size: Array, a: Spread) -> Any:
        below, at, above = (function(a.value + side * a.error) for side in (-1, 0, 1))
        return 0 if a.is_exact else np.maximum(above - at, at - below)

    return Rule(function, error, True)


def smooth(function: Callable[..., Array], is_relative: bool = False) -> Rule:
    """For any other function. Its operands may be scaled first, and it may cancel near 0."""

    def error(size: Array, *operands: Spread) -> Array:
        values, moved = [each.value for each in operands], 0
        at = function(*values)
        for number, each in enumerate(operands):
            reach = each.error + 2 * EPS32 * each.size
            below, above = (
                np.abs(function(*values[:number], nearby, *values[number + 1 :]) - at)
                for nearby in (each.value - reach, each.value + reach)
            )
            moved += np.nan_to_num(np.fmax(below, above), posinf=np.inf)  # NaN is past its domain
        return _rounded(size + (not is_relative), moved, 2 * _FUNCTION)

    return Rule(function, error)


def _logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def erfc(x: Array) -> Array:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), float, x.size).reshape(x.shape)


def _max(x: Array, **along: Any) -> Array:
    return np.asarray(x.max(initial=-np.inf, **along))


def _min(x: Array, **along: Any) -> Array:
    return np.asarray(x.min(initial=np.inf, **along))


# By numpy's names.
RULES: dict[str, Rule] = {
    "add": Rule(np.add, _add),
    "subtract": Rule(np.subtract, _add),
    "multiply": Rule(np.multiply, _multiply),
    "divide": Rule(np.divide, _divide),
    "negative": Rule(np.negative, lambda size, a: a.error, True),
    "absolute": Rule(np.absolute, lambda size, a: a.error, True),
    "maximum": Rule(np.maximum, lambda size, a, b: _extreme(size, a, b, 1), True),
    "minimum": Rule(np.minimum, lambda size, a, b: _extreme(size, a, b, -1), True),
    "sqrt": Rule(np.sqrt, _root),
    "exp": Rule(np.exp, _exp),
    "log": Rule(np.log, _log),
    "sin": Rule(np.sin, _wave),
    "cos": Rule(np.cos, _wave),
    "tanh": Rule(np.tanh, _saturating(lambda x: np.minimum(4 * np.exp(-2 * x), 1))),
    "sigmoid": Rule(_logistic, _saturating(lambda x: np.minimum(np.exp(-x), 0.25))),
    "normal_cdf": Rule(
        lambda x: erfc(x / -math.sqrt(2)) / 2, _saturating(lambda x: 0.4 * np.exp(-x * x / 2))
    ),
    "sum": Rule(np.sum, _sum),
    "max": Rule(_max, lambda size, a, **along: _extreme_of(size, a, 1, **along), True),
    "min": Rule(_min, lambda size, a, **along: _extreme_of(size, a, -1, **along), True),
    "cumsum": Rule(np.cumsum, _running_sum),
    "matmul": Rule(lambda a, b, contract: contract(a, b), _products),
    "rint": stepping(np.rint),
    "floor": stepping(np.floor),
    "ceil": stepping(np.ceil),
    "sign": stepping(np.sign),
}
