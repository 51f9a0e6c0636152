"""Holds one output to what its spec expects: element by element, then for bias."""

import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.numerics.pattern import Errors

BIAS_LIMIT = 0.2  # in units of roundoff; docs/bounds.md derives these four
BIAS_LEAST_ROWS = 256
BIAS_LEAST_ELEMENTS = 4096
BIAS_LEAST_SIZE = 0.001
MOST_ROUNDINGS = 4  # in units of an element's own; one with more has cancelled, and shows no bias

_MOST_BIAS_OF_ROUNDING = 2.5  # beyond three truncations' worth, rounding is not the cause
_NO_BOUND = 1e60  # far past fp32's range: the reference leaves the element open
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
        expected = replace(expected, value=np.atleast_1d(np.asarray(expected.value, np.float64)))
        return _judge_bounded(name, expected.dtype.decode(bits), expected, slack)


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
    complaint = (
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
        right |= bound > _NO_BOUND
        right |= np.isinf(got) & (np.sign(got) * value + bound >= expected.dtype.overflow)
        error = np.where(right, 0.0, np.where(np.isnan(error), np.inf, error))
    return error


def _judge_bounded(name: str, got: Array, expected: Bounded, slack: float) -> Judgement:
    # A bound that is not finite admits nothing, so a slip in a spec cannot pass a kernel.
    value = expected.value
    bound = np.broadcast_to(expected.bound, value.shape) * slack
    if not math.isfinite(bound.sum()):
        bound[~np.isfinite(bound)] = 0
    error = _errors(got, expected, bound)
    shares, wrong = np.fmax(error / bound, 0), error > bound

    worst = int((shares + wrong if wrong.any() else shares).argmax())
    worst_error, worst_bound = error.flat[worst], bound.flat[worst]
    size = np.abs(value)
    if (relative := np.fmax.reduce(error / size, None, initial=0)) == np.inf:
        relative = np.max(error / size, where=(size > 0) & (error > 0), initial=0)
    judgement = Judgement(
        max_abs_diff=_finite(error.max()),
        max_rel_diff=_finite(relative),
        bound=float(worst_bound),
        margin=_finite(worst_error - worst_bound),
        share=_finite(shares.flat[worst]),
        bias=_bias(got, expected, size),
    )
    if wrong.any():
        judgement.complaint = (
            f"{_place(name, worst, value.shape)} is {got.flat[worst]:.9g}, expected "
            f"{value.flat[worst]:.9g}: error {worst_error:.3g}, bound {worst_bound:.3g}; "
            f"{wrong.sum()} of {wrong.size} elements are out of bounds"
        )
    bias = abs(judgement.bias or 0)
    if bias > BIAS_LIMIT * slack and not (wrong.any() and bias > _MOST_BIAS_OF_ROUNDING):
        assert judgement.bias is not None
        if not wrong.any():  # a failure's margin is above 0
            judgement.margin = (bias - BIAS_LIMIT * slack) * expected.dtype.unit_roundoff
        direction = "toward zero, as truncation gives" if judgement.bias < 0 else "away from zero"
        judgement.complaint += (
            f"{'; ' if wrong.any() else ''}{name} has a bias {direction}: its mean error is "
            f"{judgement.bias:+.2f} units of roundoff, and the limit is {BIAS_LIMIT * slack:g}"
        )
    if expected.deviation is not None and not judgement.complaint:
        noise, limit = (
            _noise(error, np.atleast_1d(expected.deviation)),
            expected.noise_limit * slack,
        )
        if noise > limit:
            judgement.margin = (noise - limit) * expected.dtype.unit_roundoff
            judgement.complaint = (
                f"{name} is noisier than rounding makes it: each element is within its bound, but "
                f"the errors are {noise:.3g} times their likely size, and the limit is {limit:.3g}"
            )
    if judgement.complaint:
        judgement.errors = Errors(got, value, bound, wrong, expected.axes)
    return judgement


def _noise(error: Array, deviation: Array) -> float:
    """The root mean square of the errors, each in its own standard deviations."""
    counted = deviation > 0
    scores = np.divide(error, deviation, out=np.zeros(error.shape), where=counted).reshape(-1)
    return math.sqrt(np.einsum("i,i", scores, scores) / max(np.count_nonzero(counted), 1))


def _bias(got: Array, expected: Bounded, size: Array) -> float | None:
    """The mean error away from zero, or None if too little is rounded for it to mean anything."""
    value, scale = expected.value, expected.bias_scale
    if scale is None or expected.dtype == FP32 or value.size < BIAS_LEAST_ELEMENTS:
        return None
    least_rows = BIAS_LEAST_ROWS if expected.rows_round_alike else 1
    if value.size < least_rows * value.shape[-1]:
        return None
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
