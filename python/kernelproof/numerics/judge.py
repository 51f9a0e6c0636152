"""Holds one output to what its spec expects: element by element, then for bias."""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kernelproof.numerics.blocks import Block, first_of, for_blocks
from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.numerics.pattern import Errors

BIAS_LIMIT = 0.2  # in units of roundoff; docs/bounds.md derives these four
BIAS_LEAST_ROWS = 256
BIAS_LEAST_ELEMENTS = 4096
BIAS_LEAST_SIZE = 0.001

_MOST_BIAS_OF_ROUNDING = 2.5  # beyond three truncations' worth, rounding is not the cause
_NOISE_MARGIN = 1.5  # for errors that are less independent than they are taken to be
_TAIL = 6.5  # deviations of a mean, which it passes with a chance below 2e-9
NO_BOUND = 1e60  # far past fp32's range: the reference leaves the element open
_LARGEST = sys.float_info.max


@dataclass
class Judgement:
    max_abs_diff: float = 0.0
    max_rel_diff: float = 0.0
    bound: float = 0.0  # at the worst element
    margin: float = 0.0
    share: float = 0.0  # of its bound that the worst element's error takes
    bias: float | None = None
    errors: Errors | None = None  # if there is a complaint
    complaint: str = ""


def judge(name: str, bits: Array, expected: Expected, slack: float = 1.0) -> Judgement:
    if bits.size == 0:
        return Judgement()
    bits = np.atleast_1d(bits)
    with np.errstate(all="ignore"):
        if isinstance(expected, Exact):
            return _judge_exact(name, bits, replace(expected, bits=np.atleast_1d(expected.bits)))
        value, deviation = np.atleast_1d(np.asarray(expected.value, np.float64)), expected.deviation
        deviation = None if deviation is None else np.atleast_1d(deviation)
        return _judge_bounded(
            name, bits, replace(expected, value=value, deviation=deviation), slack
        )


def _finite(value: float) -> float:
    return _LARGEST if math.isnan(value) else min(max(float(value), -_LARGEST), _LARGEST)


def _place(name: str, flat_index: int, shape: tuple[int, ...]) -> str:
    return f"{name}{[int(index) for index in np.unravel_index(flat_index, shape)]}"


def _judge_exact(name: str, bits: Array, expected: Exact) -> Judgement:
    wrong = bits != expected.bits
    if not wrong.any():
        return Judgement()
    both = [expected.dtype.decode(each).astype(np.float64) for each in (bits, expected.bits)]
    errors = Errors(both[0], both[1], np.zeros(wrong.shape), wrong, expected.axes)
    got, value = errors.got[wrong], errors.value[wrong]
    error = np.abs(got - value)

    # Bits may differ where values do not, as for -0. A failure's margin is still above 0.
    worst = max(_finite(error.max()), sys.float_info.min)
    complaint = expected.complaint or (
        f"{_place(name, int(wrong.argmax()), wrong.shape)} is {got[0]:.10g}, expected exactly "
        f"{value[0]:.10g}; {wrong.sum()} of {wrong.size} elements differ"
    )
    relative = _finite(np.max(error / np.abs(value), where=value != 0, initial=0))
    return Judgement(worst, relative, 0.0, worst, _LARGEST, None, errors, complaint)


def _errors(got: Array, expected: Bounded, bound: Array) -> Array:
    """Distances, with 0 for a NaN or an infinity that is right and infinity for one that is not."""
    value = expected.value
    error: Array = np.abs(got - value)
    if not math.isfinite(error.sum()):
        right = (got == value) | (np.isnan(got) & np.isnan(value))
        if expected.deviation is not None:  # only a traced reference may leave an element open
            right |= bound > NO_BOUND
        right |= np.isinf(got) & (np.sign(got) * value + bound >= expected.dtype.overflow)
        error = np.where(right, 0.0, np.where(np.isnan(error), np.inf, error))
    return error


class _Tally(NamedTuple):
    """Of a block of elements."""

    rank: tuple[bool, float]  # of its worst one: whether it is wrong, and its share of its bound
    place: int
    error: float
    bound: float
    max_abs_diff: float
    max_rel_diff: float
    scores: Array  # for `_together`


def _bounds(expected: Bounded, slack: float) -> Array:
    # A bound that is not finite admits nothing, so a slip in a spec cannot pass a kernel.
    bound: Array = np.broadcast_to(expected.bound, expected.value.shape) * slack
    if not math.isfinite(bound.sum()):
        bound[~np.isfinite(bound)] = 0
    return bound


def _tally(bits: Array, expected: Bounded, slack: float, block: Block) -> _Tally:
    value, bound = expected.value[block], np.broadcast_to(expected.bound, bits.shape)[block]
    deviation = None if expected.deviation is None else expected.deviation[block]
    own = Bounded(expected.dtype, value, bound, deviation=deviation)
    got, bound = own.dtype.decode(bits[block]), _bounds(own, slack)
    error, size = _errors(got, own, bound), np.abs(value)
    shares, wrong = np.fmax(error / bound, 0), error > bound
    worst = int((shares + wrong if wrong.any() else shares).argmax())
    if (relative := np.fmax.reduce(error / size, None, initial=0)) == np.inf:
        relative = np.max(error / size, where=(size > 0) & (error > 0), initial=0)
    scores = np.zeros(4) if deviation is None else _scores(got, value, deviation)
    return _Tally(
        (bool(wrong.flat[worst]), float(shares.flat[worst])),
        first_of(block, bits.shape) + worst,
        float(error.flat[worst]),
        float(bound.flat[worst]),
        float(error.max()),
        float(relative),
        scores,
    )


def _judge_bounded(name: str, bits: Array, expected: Bounded, slack: float) -> Judgement:
    value, dtype = expected.value, expected.dtype
    tallies = for_blocks(bits.shape, partial(_tally, bits, expected, slack))
    worst = max(tallies, key=lambda each: each.rank)
    is_wrong, share = worst.rank
    judgement = Judgement(
        max_abs_diff=_finite(max(each.max_abs_diff for each in tallies)),
        max_rel_diff=_finite(max(each.max_rel_diff for each in tallies)),
        bound=worst.bound,
        margin=_finite(worst.error - worst.bound),
        share=_finite(share),
    )
    noise, noise_limit, bias_limit = 0.0, 0.0, BIAS_LIMIT
    if expected.deviation is None:
        judgement.bias = _bias(bits, expected)
    else:
        noise, noise_limit, judgement.bias, bias_limit = _together(tallies, expected)
    bias = abs(judgement.bias or 0)
    is_biased = bias > bias_limit * slack and not (is_wrong and bias > _MOST_BIAS_OF_ROUNDING)
    if not (is_wrong or is_biased or noise > noise_limit * slack):
        return judgement

    got, bound = dtype.decode(bits), _bounds(expected, slack)
    wrong = _errors(got, expected, bound) > bound
    judgement.errors, complaints = Errors(got, value, bound, wrong, expected.axes), []
    if is_wrong:
        complaints.append(
            f"{_place(name, worst.place, value.shape)} is {got.flat[worst.place]:.9g}, expected "
            f"{value.flat[worst.place]:.9g}: error {worst.error:.3g}, bound {worst.bound:.3g}; "
            f"{wrong.sum()} of {wrong.size} elements are out of bounds"
        )
    else:  # a failure's margin is above 0
        excess = bias - bias_limit * slack if is_biased else noise - noise_limit * slack
        judgement.margin = excess * dtype.unit_roundoff
    if is_biased and judgement.bias:
        direction = "toward zero, as truncation gives" if judgement.bias < 0 else "away from zero"
        complaints.append(
            f"{name} has a bias {direction}: its mean error is {judgement.bias:+.2f} units of "
            f"roundoff, and the limit is {bias_limit * slack:.2g}"
        )
    judgement.complaint = "; ".join(complaints) or (
        f"{name} is noisier than rounding makes it: each element is within its bound, but the "
        f"errors are {noise:.3g} times their likely size, over a limit of {noise_limit * slack:.3g}"
    )
    return judgement


def _scores(got: Array, value: Array, deviation: Array) -> Array:
    """Their count, and the sums of e², e·v and v², with errors e and values v in deviations."""
    errors, values = ((got - value) / deviation).reshape(-1), (value / deviation).reshape(-1)
    if not math.isfinite(errors.sum()):
        counted = np.isfinite(errors)
        errors, values = errors[counted], values[counted]
    pairs = (errors, errors), (errors, values), (values, values)
    return np.array([errors.size, *(np.einsum("i,i", *pair) for pair in pairs)])


def noise_of(got: Array, value: Array, deviation: Array) -> float:
    """The root mean square of the errors, each in its own standard deviations."""
    with np.errstate(all="ignore"):
        count, squares, *_ = _scores(got, value, deviation)
    return math.sqrt(squares / max(count, 1))


def _together(tallies: list[_Tally], expected: Bounded) -> tuple[float, float, float | None, float]:
    """The noise and its limit, and the bias and its limit. docs/matching.md gives them."""
    count, squares, products, weight = np.sum([each.scores for each in tallies], 0)
    chance = _TAIL / math.sqrt(max(min(expected.independent, count), 1))
    noise, unit = math.sqrt(squares / max(count, 1)), expected.dtype.unit_roundoff
    if expected.dtype == FP32 or not weight:
        return noise, _NOISE_MARGIN + chance, None, BIAS_LIMIT
    # The bias is the errors' slope against the values.
    bias, spread = products / weight / unit, math.sqrt(count / weight) / unit
    if abs(bias) > BIAS_LIMIT:  # a function that is nearly the identity rightly rounds one way
        value, deviation = expected.value, np.asarray(expected.deviation)
        own = _scores(expected.dtype.round(value), value, deviation)[2] / weight / unit
        bias -= np.clip(own, min(bias, 0), max(bias, 0))
    limit = max(BIAS_LIMIT, chance * spread) + spread**2 * unit
    return noise, _NOISE_MARGIN + chance, float(bias), limit


def _bias(bits: Array, expected: Bounded) -> float | None:
    """The mean error away from zero, or None if too little is rounded for it to mean anything."""
    value, scale = expected.value, expected.bias_scale
    if scale is None or expected.dtype == FP32 or value.size < BIAS_LEAST_ELEMENTS:
        return None
    least_rows = BIAS_LEAST_ROWS if expected.rows_round_alike else 1
    if value.size < least_rows * value.shape[-1]:
        return None
    got, size = expected.dtype.decode(bits), np.abs(value)
    counted = (scale > 0) & (size >= np.maximum(scale / 2, BIAS_LEAST_SIZE))
    counted &= np.isfinite(got) & (size < expected.dtype.overflow)
    count = np.count_nonzero(counted)
    if count < BIAS_LEAST_ELEMENTS or counted.any(-1).sum() < least_rows:
        return None

    def bias_of(results: Array) -> float:
        outward = np.where(counted, (results - value) / np.copysign(scale, value), 0)
        return float(outward.sum() / count / expected.dtype.unit_roundoff)

    bias = bias_of(got)
    if abs(bias) > BIAS_LIMIT:  # a function that is nearly the identity rightly rounds one way
        bias -= np.clip(bias_of(expected.dtype.round(value)), min(bias, 0), max(bias, 0))
    return float(bias)
