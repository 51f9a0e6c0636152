"""Whether a verdict on an output would catch a wrong one."""

from dataclasses import replace

import numpy as np

from kernelproof.numerics.estimate import places_in, sample_of
from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import Array, DType
from kernelproof.numerics.judge import judge

_SAMPLE = 1 << 14
_MOST_BLIND = 0.05  # of the elements: close calls, and quotients by nearly 0
_LEAST_ERROR = 0.01
_ERROR_IN_ROUNDINGS = 16
_LEAST_TO_VARY = 16  # elements
_ZERO_BOUND = 0.1  # of the other outputs' size, for one that is 0 by the mathematics
_FLOAT64_NOISE = 1e-6  # of an fp32 bound. Under it a value is 0 by the mathematics


def is_flat(expected: Bounded) -> bool:
    """Whether it is one value throughout, which a kernel could give without its inputs."""
    value = expected.value
    if value.size < _LEAST_TO_VARY:
        return False
    held = expected.dtype.round(sample_of(value))
    return bool((held == held[0]).all() and (expected.dtype.round(value) == held[0]).all())


def missed_corruption(expected: Bounded, narrowest: DType, slack: float, scale: float) -> str:
    """A simple corruption of the right answer that would pass, in words, or "" if none would.

    An output that is 0 by the mathematics needs only a bound that is small beside `scale`.
    """
    shape = expected.value.shape
    value, bound, deviation = (
        sample_of(np.broadcast_to(0 if each is None else each, shape), _SAMPLE)
        for each in (expected.value, expected.bound, expected.deviation)
    )
    if value.size and np.isnan(value).all():
        return "anything that is NaN throughout, as the reference is"
    is_finite = np.isfinite(value)
    value, bound, deviation = value[is_finite], bound[is_finite], deviation[is_finite]
    size = np.abs(value)
    if not bound.any() or ((size <= _FLOAT64_NOISE * bound) & (bound <= _ZERO_BOUND * scale)).all():
        return ""
    due = replace(expected, value=value, bound=bound, deviation=deviation)

    def passes(wrong: Array) -> bool:
        bits = due.dtype.encode(wrong)
        is_changed = (bits != due.dtype.encode(value)).any()
        return bool(is_changed) and not judge("", bits, due, slack).complaint

    if passes(np.zeros(value.shape)):
        return "all zeros"
    typical = np.sqrt(np.square(value).mean()) if due.dtype.is_float else 1
    blind = np.mean(bound * slack >= np.maximum(size, typical) + np.finfo(float).tiny)
    if due.dtype.is_float and blind > _MOST_BLIND:
        return f"zeros in {blind:.0%} of its elements"
    if not due.dtype.is_float:
        return f"errors of 1 in {blind:.0%} of its elements" if blind > 0.5 else ""
    share = max(_LEAST_ERROR, _ERROR_IN_ROUNDINGS * narrowest.unit_roundoff) * slack
    signs = np.random.default_rng(0).choice([-1, 1], value.shape)
    if due.dtype.itemsize > 1 and passes(value * (1 + share * signs)):
        return f"errors of {share:.0%} in every element"
    for axis, name in zip(range(len(shape))[::-1], ("column", "row"), strict=False):
        if expected.value.size >= _LEAST_TO_VARY:
            places = np.unravel_index(places_in(expected.value.size, _SAMPLE)[is_finite], shape)
            moved = [
                (at + shape[axis] // 2 * (n == axis)) % shape[n] for n, at in enumerate(places)
            ]
            if passes(expected.value[tuple(moved)]):
                return f"the values of another {name}"
    return ""
