"""A numpy value that carries its own error, so that a formula gives its bound as well.

    x = Approx(values)
    (x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)).stored(BF16)

`rules.py` says what each operation does to the error.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from kernelproof.numerics.expected import EPS32, TINY32, Bounded, after_rounding
from kernelproof.numerics.formats import FP32, Array, DType
from kernelproof.numerics.judge import BIAS_LEAST_ELEMENTS
from kernelproof.numerics.rules import RULES, Spread

_MOST_ROUNDINGS = 4  # in units of an element's own; one with more has cancelled, and shows no bias
_COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_ADVICE = f"Write it with {', '.join(RULES)}, or choose elements by its `.value`"
_MOVING = (
    *("broadcast_to", "expand_dims", "flip", "moveaxis", "ravel", "repeat", "reshape", "roll"),
    *("squeeze", "swapaxes", "take", "take_along_axis", "tile", "transpose"),
    *("copy", "diagonal", "flatten", "tril", "triu"),
)


class Approx(NDArrayOperatorsMixin):
    """`value` is exact, in float64, and a right kernel holds a number within `error` of it.

    `arithmetic` is the part of that which fp32 alone causes, without any rounding to 16 bits.
    `flushed` is what an operation may lose to underflow.
    """

    def __init__(
        self, value: Any, error: Any = 0, arithmetic: Any = None, flushed: float = TINY32
    ) -> None:
        self.value: Array = np.asarray(value, np.float64)
        self.error, self.flushed = self._shaped(error), flushed
        is_same = arithmetic is None or arithmetic is error
        self.arithmetic = self.error if is_same else self._shaped(arithmetic)

    def _shaped(self, error: Any) -> Any:
        if isinstance(error, int) and not error:
            return 0
        return error if np.shape(error) == self.shape else np.broadcast_to(error, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @cached_property
    def _size(self) -> Array:
        return np.abs(self.value)

    def __repr__(self) -> str:
        return f"Approx({self.value!r}, error={self.error!r})"

    def rounded(self, dtype: DType) -> "Approx":
        """A kernel may round here, or not. It may scale first, so the binade is unknown."""
        if dtype == FP32:
            return self
        error = self._size * dtype.unit_roundoff
        error += self.error * (1 + dtype.unit_roundoff) + (dtype.underflow + self.flushed)
        return self._with(error)

    def or_else(self, other: Array) -> "Approx":
        """A kernel may as well compute these values."""
        return self._with(self.error + np.abs(other - self.value))

    def _with(self, error: Array) -> "Approx":
        wider = Approx(self.value, _settled(self.value, error), self.arithmetic, self.flushed)
        wider._size = self._size
        return wider

    def stored(
        self, dtype: DType, axes: tuple[str, ...] = (), rows_round_alike: bool = True
    ) -> Bounded:
        """What an output must be that is rounded from this."""
        if unknown := np.count_nonzero(np.isinf(self.error)):
            raise ValueError(
                f"fp32 does not determine {unknown} of the formula's {self.value.size} results, "
                "as it divides by a number that may be 0, or takes its logarithm. Guard that "
                "number as a kernel must, or avoid it: log(softmax(x)) is x less its log-sum-exp."
            )
        bound, bias_scale = after_rounding(self.value, self.error, dtype), None
        if dtype.is_float and dtype != FP32 and self.size >= BIAS_LEAST_ELEMENTS:
            rounding = self._size * dtype.unit_roundoff
            is_fair = (self.error <= rounding * _MOST_ROUNDINGS) & (self.arithmetic <= rounding / 8)
            bias_scale = np.where(is_fair, self._size, 0)
        return Bounded(dtype, self.value, bound, bias_scale, axes, rows_round_alike)

    def sum(self, axis: Any = None, keepdims: bool = False) -> "Approx":
        return _apply("sum", self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Any = None, keepdims: bool = False, ddof: int = 0) -> "Approx":
        total = self.sum(axis, keepdims)
        return _apply("divide", total, self.size // max(total.size, 1) - ddof)

    def var(self, axis: Any = None, keepdims: bool = False, ddof: int = 0) -> "Approx":
        return _power(self - self.mean(axis, True), 2).mean(axis, keepdims, ddof)

    def std(self, *along: Any, **options: Any) -> "Approx":
        return _apply("sqrt", self.var(*along, **options))

    def cumsum(self, axis: int) -> "Approx":
        return _apply("cumsum", self, axis=axis)

    def max(self, axis: Any = None, keepdims: bool = False) -> "Approx":
        return _apply("max", self, axis=axis, keepdims=keepdims)

    def min(self, axis: Any = None, keepdims: bool = False) -> "Approx":
        return _apply("min", self, axis=axis, keepdims=keepdims)

    def clip(self, min: Any = None, max: Any = None) -> "Approx":
        raised = self if min is None else _apply("maximum", self, min)
        return raised if max is None else _apply("minimum", raised, max)

    def round(self) -> "Approx":
        return _apply("rint", self)

    def __getattr__(self, name: str) -> Any:
        if name in ("ndim", "size"):
            return getattr(self.value, name)
        if name in _MOVING and hasattr(np.ndarray, name):
            return lambda *how, **more: _moved(lambda x: getattr(x, name)(*how, **more), self)
        advice = "Say where a kernel rounds with .rounded(dtype)" if name == "astype" else _ADVICE
        raise AttributeError(f"an Approx has no {name}. {advice}.")

    def __getitem__(self, index: Any) -> "Approx":
        return _moved(lambda part: part[index], self)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Approx"]:
        return (self[number] for number in range(len(self)))

    def __setitem__(self, *_: Any) -> None:
        raise TypeError("an Approx cannot be changed. Use np.where or np.concatenate.")

    @property
    def T(self) -> "Approx":
        return _moved(np.transpose, self)

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("an Approx would lose its error as a plain array. Its `.value` is one.")

    def __bool__(self) -> bool:
        raise TypeError("an Approx is neither true nor false")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name = ufunc.__name__.replace("true_", "")
        if "out" in options:  # its views, and its other names, would not follow
            raise TypeError("an Approx cannot be changed in place. Write `x = x + y`.")
        if method != "__call__" or options:
            raise _no_rule(f"{name}.{method}" if method != "__call__" else f"{name} with options")
        if name in _COMPARISONS:
            return ufunc(*map(_only_value, operands))
        return _DERIVED[name](*operands) if name in _DERIVED else _apply(name, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name, (first, *rest) = function.__name__, args or (None,)
        if first is None:
            raise TypeError(f"pass the array to {name} by position")
        if name in _MOVING:
            return _moved(lambda part: function(part, *rest, **options), first)
        if name in ("concatenate", "stack", "hstack", "vstack"):
            return _moved(lambda *parts: function(parts, *rest, **options), *first)
        if name == "where":
            return _moved(lambda *parts: np.where(_only_value(first), *parts), *rest)
        if name in ("split", "array_split"):
            pieces = range(len(function(first.value, *rest, **options)))
            return [_moved(lambda x, n=n: function(x, *rest, **options)[n], first) for n in pieces]
        if name in ("shape", "ndim", "size", "zeros_like", "ones_like", "full_like"):
            return function(first.value, *rest, **options)
        if name == "einsum" and len(rest) == 2:
            return _apply("matmul", *rest, contract=partial(function, first, **options))
        if name in ("dot", "tensordot", "inner", "outer"):
            other, *more = rest
            return _apply(
                "matmul", first, other, contract=lambda *x: function(*x, *more, **options)
            )
        if name == "norm" and not rest and options.pop("ord", None) is None:
            return _apply("sqrt", _power(first, 2).sum(**options))
        name = {"amax": "max", "amin": "min", "around": "round"}.get(name, name)
        if name not in ("sum", "mean", "var", "std", "cumsum", "max", "min", "clip", "round"):
            raise _no_rule(name)
        return getattr(_lifted(first), name)(*rest, **options)


def sigmoid(x: Approx) -> Approx:
    """In any of its forms. `1 / (1 + np.exp(-x))` is tighter for negative x."""
    return _apply("sigmoid", x)


def normal_cdf(x: Approx) -> Approx:
    """(1 + erf(x / √2)) / 2, as in GELU."""
    return _apply("normal_cdf", x)


def _no_rule(name: str) -> TypeError:
    return TypeError(f"Approx has no rule for {name}. {_ADVICE}.")


def _lifted(operand: Any) -> Approx:
    """A kernel holds a constant as the nearest fp32."""
    if isinstance(operand, Approx):
        return operand
    value = np.asarray(operand, np.float64)
    is_inexact = value.astype(np.float32) != value
    return Approx(
        value, _settled(value, is_inexact * np.abs(value) * EPS32) if is_inexact.any() else 0
    )


def _only_value(operand: Any) -> Any:
    if isinstance(operand, Approx) and np.any(operand.error):
        raise TypeError(
            "a kernel may compare numbers with an error either way. Compare inputs, or use "
            "np.maximum and np.minimum: a leaky ReLU is np.maximum(y, 0) + 0.1 * np.minimum(y, 0)."
        )
    return operand.value if isinstance(operand, Approx) else operand


def _settled(value: Array, error: Any) -> Any:
    """NaN and infinity must be met exactly, and pass no error on: exp(-inf) is just 0."""
    if isinstance(error, int) or math.isfinite(error.sum()):
        return error
    return np.where(np.isfinite(value) & ~np.isnan(error), error, 0)


def _combined(value: Array, operands: Sequence[Approx], error_of: Callable[..., Any]) -> Approx:
    error = arithmetic = error_of([each.error for each in operands])
    if any(each.arithmetic is not each.error for each in operands):
        arithmetic = error_of([each.arithmetic for each in operands])
    return Approx(value, error, arithmetic, min(each.flushed for each in operands))


def _apply(name: str, *given: Any, **along: Any) -> Approx:
    if name not in RULES:
        raise _no_rule(name)
    rule = RULES[name]

    def error_of(errors: Sequence[Any]) -> Any:
        spreads = (Spread(x.value, x._size, e) for x, e in zip(operands, errors, strict=True))
        error = rule.error(size, *spreads, **along)
        if not rule.is_exact:
            error += terms * min(each.flushed for each in operands)
        return _settled(value, error)

    with np.errstate(all="ignore"):
        operands = [_lifted(each) for each in given]
        value = rule.function(*(each.value for each in operands), **along)
        size = np.abs(value)
        terms = operands[0].value.size // max(size.size, 1) if name == "sum" else 1
        result = _combined(value, operands, error_of)
    result._size = size
    return result


def _moved(move: Callable[..., Array], *given: Any) -> Approx:
    """For what only rearranges elements: their errors go with them."""
    operands = [_lifted(each) for each in given]

    def error_of(errors: Sequence[Any]) -> Any:
        if all(isinstance(error, int) for error in errors):
            return 0
        return move(*(np.broadcast_to(e, x.shape) for x, e in zip(operands, errors, strict=True)))

    return _combined(move(*(each.value for each in operands)), operands, error_of)


def _power(x: Any, exponent: Any) -> Approx:
    if isinstance(exponent, Approx) or np.ndim(exponent) or 2 * exponent % 1:
        if (_lifted(x).value < 0).any():
            raise ValueError("a negative number has a power only for one whole exponent")
        return _apply("exp", _apply("log", x) * exponent)
    if not exponent:
        return Approx(np.ones(x.shape))
    factors = [x] * int(abs(exponent)) + ([_apply("sqrt", x)] if exponent % 1 else [])
    product: Approx = reduce(lambda a, b: _apply("multiply", a, b), factors)
    return product if exponent > 0 else _apply("divide", 1, product)


_DERIVED: dict[str, Callable[..., Approx]] = {
    "power": _power,
    "square": lambda x: _power(x, 2),
    "reciprocal": lambda x: _power(x, -1),
    "positive": lambda x: x,
    "matmul": lambda a, b: _apply("matmul", a, b, contract=np.matmul),
    "logaddexp": lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    "exp2": lambda x: _apply("exp", x * np.log(2)),
    "expm1": lambda x: _apply("exp", x) - 1,
    "log2": lambda x: _apply("log", x) / np.log(2),
    "log1p": lambda x: _apply("log", x + 1),
}
