"""A value with its error's likely size as well as its bound, for formulas of many stages.

An `Approx` adds up every worst case, which hides all after three matrix products. Here the same
rules give each step's error, and errors from separate roundings add as variances. docs/matching.md
has the model.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernelproof.numerics.blocks import Block, for_blocks, part
from kernelproof.numerics.expected import TINY32
from kernelproof.numerics.formats import FP32, Array, DType
from kernelproof.numerics.rules import RULES, Rule, Spread
from kernelproof.numerics.samples import sample_of

DEVIATIONS = 7.0  # a sum of roundings passes this many with a chance below 2 exp(-7² / 2) = 5e-11
UNIFORM = 1 / math.sqrt(3)  # a rounding's deviation, over its bound
UNKNOWN = 1e100  # for an infinite error, so that 0 times it is 0
LEAST = 1e-300  # keeps a quotient of errors from being 0 / 0

_COARSE = 2.0**-17  # of a value

new_source = itertools.count().__next__


@dataclass(frozen=True)
class Estimate:
    """`value` is exact, and a right kernel holds a number within `error` of it."""

    value: Array
    error: Any = None  # None if there is none
    ratio: Any = None  # the error's standard deviation, over `error`
    # The share of that deviation which many elements have from one cause, with the sign that it
    # has in each, so that a sum shows whether it cancels.
    common: Any = None
    # The roundings that reached it element by element. Values that share one are related.
    sources: frozenset[int] = frozenset()
    lump: float = 0.0  # 1 / the number of independent errors that its elements have among them
    is_constant: bool = False  # no input went into it
    fits: DType | None = None  # a narrow type, to which it was rounded already

    @property
    def is_exact(self) -> bool:
        return self.error is None

    @property
    def fields(self) -> tuple[Any, ...]:
        return self.value, self.error, self.ratio, self.common

    def moved(self, move: Callable[[Array], Array]) -> "Estimate":
        error, ratio, common = (each if each is None else move(each) for each in self.fields[1:])
        return replace(self, value=move(self.value), error=error, ratio=ratio, common=common)

    def within(self, error: Array, ratio: Any = UNIFORM) -> "Estimate":
        """With this error in place of its own."""
        error = np.asarray(settled(self.value, error))
        ratio = np.broadcast_to(np.asarray(ratio, np.float32), error.shape)
        sources, lump = self.sources | {new_source()}, max(self.lump, 1 / max(error.size, 1))
        return replace(self, error=error, ratio=ratio, sources=sources, lump=lump)

    def __add__(self, other: Any) -> "Estimate":
        return applied("add", self, other)

    def __sub__(self, other: Any) -> "Estimate":
        return applied("subtract", self, other)

    def __mul__(self, other: Any) -> "Estimate":
        return applied("multiply", self, other)

    def __truediv__(self, other: Any) -> "Estimate":
        return applied("divide", self, other)


def merged(move: Callable[..., Any], operands: Sequence[Estimate]) -> Estimate:
    """For what only picks and arranges elements: their errors go with them."""

    def field(name: str, kind: type) -> Any:
        own = [getattr(each, name) for each in operands]
        if all(each is None for each in own):
            return None
        zeros = (np.broadcast_to(kind(0), each.value.shape) for each in operands)
        return move(*(zero if it is None else it for it, zero in zip(own, zeros, strict=True)))

    fits = {each.fits for each in operands if each.value.ndim or each.value.any()}
    return Estimate(
        move(*(each.value for each in operands)),
        field("error", np.float64),
        field("ratio", np.float32),
        field("common", np.float32),
        frozenset().union(*(each.sources for each in operands)),
        max(
            each.lump for each in operands if each.value.size >= max(o.value.size for o in operands)
        ),
        all(each.is_constant for each in operands),
        fits.pop() if len(fits) == 1 else None,
    )


def as_fp32(given: Any) -> Estimate:
    """A number, or integers, as a kernel holds them."""
    x = given if isinstance(given, Estimate) else Estimate(np.asarray(given), is_constant=True)
    if x.value.dtype == np.float64 and isinstance(given, Estimate):
        return x
    x = replace(x, value=x.value.astype(np.float64))
    return x if not x.is_exact else or_nearest(x, FP32)


def or_nearest(x: Estimate, dtype: DType) -> Estimate:
    """An exact value, which a kernel may hold as the nearest of this type."""
    with np.errstate(all="ignore"):
        error = np.abs(dtype.round(x.value) - x.value)
    return x.within(error, 1.0) if (error > 0).any() else x


def settled(value: Array, error: Any) -> Any:
    """NaN and infinity must be met exactly, and pass no error on."""
    if np.max(error, initial=0) <= UNKNOWN:
        return error
    return np.where(np.isfinite(value) & ~np.isnan(error), np.minimum(error, UNKNOWN), 0)


def narrowed(value: Array, error: Any, deviation: Array) -> tuple[Array, Array]:
    """The worst case or the likely one, whichever is less, and its ratio."""
    error = settled(value, np.fmin(error, DEVIATIONS * deviation))
    return error, np.fmin(deviation / (error + LEAST), 1)


class Fields(NamedTuple):
    value: Any
    error: Any
    ratio: Any
    common: Any


def ranked(x: Estimate, rank: int) -> Fields:
    return Fields(*x.moved(lambda field: field[(None,) * (rank - field.ndim)]).fields)


def applied(rule: str | Rule, *given: Any, value: Array | None = None) -> Estimate:
    """A function of each element, by its rule. `value` is its result, if that is at hand."""
    rule = RULES[rule] if isinstance(rule, str) else rule
    operands = [as_fp32(each) for each in given]
    if value is None:
        with np.errstate(all="ignore"):
            value = np.asarray(rule.function(*(each.value for each in operands)))
    result = Estimate(value, is_constant=all(each.is_constant for each in operands))
    inexact = [each for each in operands if not each.is_exact]
    if not value.size or (not inexact and (rule.is_exact or _needs_no_rounding(result))):
        return result

    # One that is broadcast moves many elements alike. Sums allow for a factor's fp32 error anyway.
    is_sum = rule in (RULES["add"], RULES["subtract"])
    fields = [ranked(each, max(value.ndim, 1)) for each in operands]
    for number, each in enumerate(operands):
        if not each.is_exact and _is_broadcast(each.value, value) and (is_sum or is_coarse(each)):
            fields[number] = fields[number]._replace(common=_as_one_cause(each, value))
    are_related = any(a.sources & b.sources for a, b in itertools.combinations(inexact, 2))

    flat = np.atleast_1d(value)
    error, ratio = np.empty(flat.shape), np.empty(flat.shape, np.float32)
    has_common = any(each.common is not None for each in fields)
    common = np.empty(flat.shape, np.float32) if has_common else None

    def work(block: Block) -> Array:
        parts = [Fields(*(part(f, block) for f in each)) for each in fields]
        step = _step(rule, flat[block], parts, are_related)
        error[block], ratio[block] = step.error, step.ratio
        if common is not None:
            common[block] = step.common
        return step.shares

    shares = np.mean(for_blocks(flat.shape, work), 0)
    lump = sum(share * each.lump for share, each in zip(shares, inexact, strict=True))
    sources = frozenset([new_source()]).union(*(each.sources for each in inexact))
    result = replace(result, error=error, ratio=ratio, common=common, sources=sources)
    return replace(result, lump=max(float(lump), 1 / value.size)).moved(
        lambda field: field.reshape(value.shape)
    )


def is_coarse(x: Estimate) -> bool:
    """Whether its error comes from roundings to 16 bits, and not from fp32's."""
    if x.is_exact or not x.value.size:
        return False
    sizes, deviations = (
        np.abs(sample_of(x.value, 64)),
        sample_of(x.error, 64) * sample_of(x.ratio, 64),
    )
    return bool(np.count_nonzero(deviations > _COARSE * sizes) * 2 > np.count_nonzero(sizes))


def signs_like(array: Array) -> Array:
    """Random, but the same where it is broadcast."""
    shape = [size if step else 1 for size, step in zip(array.shape, array.strides, strict=True)]
    signs = np.random.default_rng(array.size).integers(2, size=shape, dtype=np.int8)
    return np.asarray(2 * signs - 1, np.float32)


def _as_one_cause(x: Estimate, result: Array) -> Array:
    signs = signs_like(x.value)
    if x.common is not None:  # its elements may be off alike already
        signs = np.where(np.abs(x.common) > 0.3, np.sign(x.common), signs)
    return signs[(None,) * (max(result.ndim, 1) - signs.ndim)]


def _is_broadcast(operand: Array, result: Array) -> bool:
    repeats = (
        size > 1 and not step for size, step in zip(operand.shape, operand.strides, strict=True)
    )
    return operand.size < result.size or any(repeats)


def _needs_no_rounding(result: Estimate) -> bool:
    """Positions, and masks such as `1 - mask`. Elsewhere a kernel may scale before it adds."""

    def holds(values: Array) -> bool:
        if result.is_constant:
            with np.errstate(over="ignore"):
                return bool((values.astype(np.float32) == values).all())
        return bool(((values == 0) | (values == 1)).all())

    return holds(result.value.flat[:16]) and holds(result.value)


def together(first: Array | None, second: Array) -> Array:
    """Two causes need not cancel, so their sizes add."""
    if first is None:
        return second
    return np.asarray(np.copysign(np.abs(first) + np.abs(second), first + second))


class _Step(NamedTuple):
    error: Array
    ratio: Any
    common: Any
    shares: Array  # of the variance, that each inexact operand gives


def _step(rule: Rule, value: Array, operands: Sequence[Fields], are_related: bool) -> _Step:
    """Each operand's part of the error is what the rule adds once that operand has its error."""
    size = np.abs(value)
    spreads = [Spread(x.value, np.abs(x.value), 0) for x in operands]
    own = total = 0 if rule.is_exact else rule.error(size, *spreads)
    parts: list[Array] = []
    common: Any = None
    for number, x in enumerate(operands):
        if x.error is not None:
            spreads[number] = spreads[number]._replace(error=x.error)
            wider = np.broadcast_to(rule.error(size, *spreads), size.shape)
            parts.append((wider - total) * x.ratio)
            if x.common is not None:
                more = parts[-1] * x.common
                if rule is RULES["multiply"] or (rule is RULES["divide"] and not number):
                    more *= np.sign(operands[1 - number].value)
                elif rule is RULES["divide"]:
                    more *= np.sign(value)
                elif rule is RULES["absolute"]:
                    more *= np.sign(x.value)
                common = together(common, more)
            total = wider
    if not rule.is_exact:
        total = total + np.minimum(size, TINY32)
    if not parts:
        return _Step(settled(value, total), UNIFORM, 0, np.zeros(0))

    variance = np.square(sum(parts[1:], parts[0])) if are_related else sum(map(np.square, parts))
    variance += np.square(own) / 3 + TINY32**2 * (not rule.is_exact)
    deviation = np.sqrt(variance) + LEAST
    error, ratio = narrowed(value, total, deviation)
    shares = [np.fmin(np.square(each[..., ::7] / deviation[..., ::7]), 1).mean() for each in parts]
    common = 0 if common is None else np.fmax(np.fmin(common / deviation, 1), -1)
    return _Step(error, ratio, common, np.array(shares))
