"""The likely error of a sum in any order, and of sums of products."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelproof.numerics.blocks import Block, for_blocks, part
from kernelproof.numerics.estimate import (
    DEVIATIONS,
    LEAST,
    Estimate,
    is_coarse,
    narrowed,
    new_source,
    signs_like,
    together,
)
from kernelproof.numerics.expected import EPS32, SMALLEST_BLOCK, TINY32, accumulated
from kernelproof.numerics.formats import FP32, Array, DType
from kernelproof.numerics.samples import neighbours_in, sample_of

Contract = Callable[[Array, Array], Array]

_CHANCE = (
    2  # how far a sum's square may pass the sum of its squares before the terms count as alike
)
_LONGEST_CHAIN = 1 << 20  # no running sum is taken to swallow terms for longer
_LEAST_SCALED = 2.0**-30  # whose fourth power fp32 holds, as it does that of 2²⁴ and a long sum
_LEAN = 1 / 128  # of the roundings' variance
_PAIRS = 1024
_FEW = 16  # terms, for which the worst case may be less than the likely one


@dataclass
class _Totals:
    """Sums over the terms of each result."""

    value: Array
    count: Any
    sizes: Array
    squares: Array
    may_sort: bool = True
    drift: Any = 0  # the part of the sum's own error that may all go one way
    # Of the terms' errors.
    variance: Any = None
    worst: Any = None
    common: Any = None
    signs: Any = None  # of what the results take alike from those errors

    def partial(self, accumulator: DType) -> Any:
        """The size of a running sum. In the worst order all the terms of one sign come first, but
        in 16 bits that would hide everything."""
        worst = (self.sizes + np.abs(self.value)) / 2
        if self.may_sort and accumulator == FP32:
            return worst
        return np.minimum(np.sqrt(np.square(self.value) + self.squares), worst)

    def part(self, block: Block) -> "_Totals":
        return _Totals(**{name: part(each, block) for name, each in vars(self).items()})


def _errors(
    totals: _Totals, accumulator: DType, shared: float, lean: float
) -> tuple[Array, Array, Any]:
    """The error, ratio and common share. The results have `shared` of their terms' errors alike."""
    size, unit = np.abs(totals.value), accumulator.unit_roundoff
    variance = np.square(totals.partial(accumulator) * unit) * (totals.count / 3)
    worst: Any = totals.sizes * accumulated(totals.count * (unit / EPS32))
    passed_on = common = 0
    if totals.variance is not None:
        # Terms of one sign may share a relative error, and any terms an offset.
        alike = np.square(size) / (totals.squares + LEAST)
        alike = np.fmin(alike, _CHANCE + 1 + lean * alike)
        if totals.common is not None:
            alike = np.fmax(alike, np.square(totals.common) / (totals.variance + LEAST))
        passed_on = totals.variance * np.fmax(alike - _CHANCE, 1)
        variance += passed_on
        worst = np.inf if totals.worst is None else worst + totals.worst * (1 + EPS32)
    drift = totals.drift + np.minimum(totals.sizes, totals.count * TINY32)
    if accumulator != FP32:
        drift = drift + np.sqrt(totals.count) * accumulator.underflow
    likely = DEVIATIONS * np.sqrt(variance) + drift
    deviation = np.sqrt(variance + np.square(drift))
    error, ratio = narrowed(totals.value, np.fmin(worst + drift, likely), deviation)
    if totals.variance is not None:
        common = np.sqrt(shared * passed_on)
        if totals.common is not None:
            common = np.fmax(common, np.abs(totals.common))
        if totals.signs is not None:
            common *= totals.signs
        elif totals.common is not None and not shared:
            common *= np.sign(totals.common)
        common = np.fmax(np.fmin(common / (deviation + LEAST), 1), -1)
    return error, ratio, common


def _estimate(
    value: Array,
    totals_in: Callable[[Block], _Totals],
    operands: list[Estimate],
    accumulator: DType = FP32,
    shared: float = 0,
    divided: tuple[int, ...] | None = None,
) -> Estimate:
    """`divided` is the shape of the terms, if they lie along its last axis."""
    # An approximate function may err all one way. Roundings to 16 bits hardly do.
    lean = _LEAN if all(each.is_exact or is_coarse(each) for each in operands) else 1
    has_common = shared > 0 or any(each.common is not None for each in operands)
    error, ratio = np.empty(value.shape), np.empty(value.shape, np.float32)
    common = np.empty(value.shape, np.float32) if has_common else None

    def work(block: Block) -> None:
        error[block], ratio[block], share = _errors(totals_in(block), accumulator, shared, lean)
        if common is not None:
            common[block] = share

    for_blocks(divided or value.shape, work, whole=int(divided is not None))
    lump = max(1 / max(value.size, 1), *(each.lump for each in operands))
    is_constant = all(each.is_constant for each in operands)
    return Estimate(value, error, ratio, common, frozenset([new_source()]), lump, is_constant)


def summed(x: Estimate, accumulator: DType, may_sort: bool, is_running: bool) -> Estimate:
    """Along the last axis, which is kept."""

    def total(terms: Array) -> Array:
        return terms.cumsum(-1) if is_running else np.asarray(terms.sum(-1, keepdims=True))

    with np.errstate(all="ignore"):
        value, count = total(x.value), x.value.shape[-1]
    if not x.value.size:
        return Estimate(value)

    def totals_in(block: Block) -> _Totals:
        terms = x.value[block]
        sizes = np.abs(terms)
        counts = np.arange(1, count + 1) if is_running else count
        totals = _Totals(value[block], counts, total(sizes), total(np.square(terms)), may_sort)
        # Some terms round alike, and a running sum loses those under half its last place.
        step = totals.partial(accumulator) * accumulator.unit_roundoff
        totals.drift = _share_alike(terms, step[..., -1:]) * counts * step
        if accumulator == FP32:
            is_lost = sizes < step * min(_LONGEST_CHAIN / count, 1)
            totals.drift += np.abs(total(terms * is_lost))
        if not x.is_exact:
            deviations = x.error[block] * x.ratio[block]
            totals.variance, totals.worst = total(np.square(deviations)), total(x.error[block])
            totals.common = None if x.common is None else total(deviations * x.common[block])
        return totals

    return _estimate(value, totals_in, [x], accumulator, float(is_running), x.value.shape)


def _share_alike(terms: Array, step: Array) -> Any:
    """Of the terms that a running sum rounds as it does their neighbours: equal ones, and those
    with equal last bits, as 16-bit numbers less one constant have. `step` is what it may lose."""
    count = terms.shape[-1]
    if count < 2:
        return 0
    every = max(math.isqrt(count) // 8, 1)
    place = np.ldexp(1.0, np.frexp(step)[1])
    first, second = terms[..., :-1:every] / place, terms[..., 1::every] / place
    rest = first - np.rint(first)
    is_alike = (np.abs(second - np.rint(second) - rest) < 1e-6) & (np.abs(rest) > 1e-3)
    return (is_alike | ((first == second) & (first != 0))).mean(-1, keepdims=True)


class _Scaled(NamedTuple):
    array: Array
    scale: float

    @property
    def squared(self) -> "_Scaled":
        return _Scaled(np.square(self.array), self.scale**2)


def _scaled(array: Array) -> _Scaled:
    """In fp32 if its products' squares fit that. Sizes need few digits, and it halves the time."""
    largest = float(max(array.max(), -array.min()))
    if not 0 < largest < math.inf:
        return _Scaled(array, 1.0)
    single = np.multiply(array, 2**24 / largest, out=np.empty_like(array, np.float32))
    is_in_range = np.count_nonzero(np.abs(single) > _LEAST_SCALED) == np.count_nonzero(array != 0)
    return _Scaled(single, largest / 2**24) if is_in_range else _Scaled(array, 1.0)


@dataclass
class _Factor:
    x: Estimate

    @cached_property
    def values(self) -> _Scaled:
        return _scaled(self.x.value)

    @cached_property
    def sizes(self) -> _Scaled:
        return self.values._replace(array=np.abs(self.values.array))

    @cached_property
    def squares(self) -> _Scaled:
        return self.values.squared

    @cached_property
    def deviations(self) -> _Scaled:
        return _scaled(self.x.error * self.x.ratio)

    @property
    def squares_with_errors(self) -> _Scaled:
        x = self.x
        return self.squares if x.is_exact else _scaled(np.abs(x.value) + x.error * x.ratio).squared


def _truncation(totals: _Totals) -> Array:
    """What a tensor core loses for each term, in units of ε times the running sum. Each cut loses
    half of one on average: that of a block's sum, and those of the terms, which cancel by sign."""
    return (1 / SMALLEST_BLOCK + np.abs(totals.value) / (totals.sizes + LEAST)) / 2


def contracted(
    contract: Contract,
    a: Estimate,
    b: Estimate,
    count: int,
    accumulator: DType = FP32,
    truncates: bool = False,
    may_sort: bool = True,
) -> Estimate:
    """`contract` sums up to `count` products of their elements, as a matrix product does."""
    with np.errstate(all="ignore"):
        value = contract(a.value, b.value)
        if not (value.size and a.value.size and b.value.size):
            return Estimate(value)
        left, right = _Factor(a), _Factor(b)

        def total(own: _Scaled, other: _Scaled) -> Array:
            kind = np.result_type(own.array, other.array)
            found = contract(
                own.array.astype(kind, copy=False), other.array.astype(kind, copy=False)
            )
            return np.multiply(found, own.scale * other.scale, dtype=float)

        sizes, squares = total(left.sizes, right.sizes), total(left.squares, right.squares)
        totals = _Totals(np.atleast_1d(value), count + 1, sizes, squares, may_sort)
        variances, worst, shared = [], [], 0.0
        for own, other, order in ((left, right, 1), (right, left, -1)):
            x, y = own.x, other.x
            if x.is_exact:
                continue
            # One of the two takes the product of both errors.
            others = other.squares_with_errors if order == 1 else other.squares
            variances.append(total(*(own.deviations.squared, others)[::order]))
            if x.common is not None:
                common = own.deviations._replace(array=own.deviations.array * x.common)
                totals.common = together(totals.common, total(*(common, other.values)[::order]))
            if count <= _FEW:
                most = np.abs(y.value) + (0 if y.is_exact else y.error)
                worst.append(contract(*(x.error, most)[::order]))
            if (sameness := _sameness(y.value)) > shared:
                drawn = own.deviations._replace(array=own.deviations.array * signs_like(x.value))
                shared, totals.signs = sameness, np.sign(total(*(drawn, other.values)[::order]))
        totals.variance, totals.worst = (
            sum(parts[1:], parts[0]) if parts else None for parts in (variances, worst)
        )

        repeats = _repeats(a.value) * _repeats(b.value)  # equal terms round alike

    def totals_in(block: Block) -> _Totals:
        own = totals.part(block)
        if truncates or repeats:
            one_way = repeats + (_truncation(own) if truncates else 0)
            own.drift = np.sqrt(np.square(own.value) + own.squares) * (own.count * one_way * EPS32)
        return own

    result = _estimate(totals.value, totals_in, [a, b], accumulator, shared)
    return result.moved(lambda field: field.reshape(value.shape))


def gathered(
    total: Callable[[Array], Array], x: Estimate, count: Any, accumulator: DType = FP32
) -> Estimate:
    """`total` adds up to `count` elements into each result, with weights from 0 to 1."""
    with np.errstate(all="ignore"):
        value = total(x.value)
        if not (value.size and x.value.size):
            return Estimate(value)
        totals = _Totals(
            np.atleast_1d(value), count, total(np.abs(x.value)), total(np.square(x.value))
        )
        totals.drift = np.abs(value) * count * (_repeats(x.value) * accumulator.unit_roundoff)
        if not x.is_exact:
            deviations = x.error * x.ratio
            totals.variance, totals.worst = total(np.square(deviations)), total(x.error)
            totals.common = None if x.common is None else total(deviations * x.common)
    result = _estimate(totals.value, totals.part, [x], accumulator)
    return result.moved(lambda field: field.reshape(value.shape))


def _sameness(values: Array) -> float:
    """Near 1 if they have one sign, or vary slowly. Then many results take an error in the other
    factor alike."""
    shares = [
        float(np.mean(np.sign(own) * np.sign(others)) / (np.mean(own != 0) + LEAST))
        for own, others in neighbours_in(values, _PAIRS)
    ]
    chance = 3 / math.sqrt(min(values.size, _PAIRS))
    return max((share for share in shares if share > min(chance, 0.9)), default=0.0)


def _repeats(values: Array) -> float:
    """The chance that two of them are equal, other than as zeros."""
    sample = sample_of(values)
    sample = sample[sample != 0]
    return float(np.mean(sample[1:] == sample[:-1])) if len(sample) > 1 else 1.0


def multiplied(x: Estimate, is_running: bool = False) -> Estimate:
    """The product along the last axis, which is kept. Factors are often equal, so errors add up."""

    def product(factors: Array) -> Array:
        return factors.cumprod(-1) if is_running else np.asarray(factors.prod(-1, keepdims=True))

    with np.errstate(all="ignore"):
        value, count = product(x.value), x.value.shape[-1]
        most = np.abs(value) if x.is_exact else product(np.abs(x.value) + x.error)
        counts = np.arange(1, count + 1) if is_running else count
        error = most - np.abs(value) + most * accumulated(counts) + np.minimum(most, TINY32)
    return Estimate(value, lump=x.lump, is_constant=x.is_constant).within(error)


def along(
    x: Estimate, axes: list[int], reduce: Callable[[Estimate], Estimate], keepdims: bool = True
) -> Estimate:
    """Has a function of the last axis reduce these."""
    shape, ends = x.value.shape, range(-len(axes), 0)
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    count = math.prod(shape[axis] for axis in axes)
    result = reduce(x.moved(lambda field: np.moveaxis(field, axes, ends).reshape(*kept, count)))
    with_ones = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return result.moved(lambda field: field.reshape(with_ones if keepdims else kept))
