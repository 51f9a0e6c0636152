"""Whether a verdict on an output would catch a wrong one."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import Array, DType
from kernelproof.numerics.judge import judge
from kernelproof.numerics.samples import places_in, sample_of

_SAMPLE = 1 << 14
_MOST_BLIND = 0.05  # of the elements: close calls, and quotients by nearly 0
_LEAST_ERROR = 0.001
_ERROR_IN_ROUNDINGS = 16
_LEAST_TO_VARY = 16  # elements
_ZERO_BOUND = 0.1  # of the other outputs' size, for one that is 0 by the mathematics
_FLOAT64_NOISE = 1e-6  # of an fp32 bound. Under it a value is 0 by the mathematics


def sameness(expected: Bounded, slack: float) -> str:
    """How it is too much alike throughout to show what a kernel made of its inputs, or ""."""
    value, dtype, shape = expected.value, expected.dtype, expected.value.shape
    if value.size < _LEAST_TO_VARY:
        return ""
    due, places = _sample(expected)
    held = dtype.round(due.value)
    if (held == held[:1]).all() and (dtype.round(value) == dtype.round(value.flat[0])).all():
        return "on this data the reference gives one value throughout"
    places = np.unravel_index(places, shape)
    for axis, name in zip(range(len(shape))[::-1], ("column", "row"), strict=False):
        moved = [(at + shape[n] // 2 * (n == axis)) % shape[n] for n, at in enumerate(places)]
        if _passes(value[tuple(moved)], due, slack):
            return f"on this data the values of another {name} would pass"
    return ""


def _sample(expected: Bounded) -> tuple[Bounded, Any]:
    """Of its finite elements, with their places."""
    value, bound, deviation = (
        sample_of(np.broadcast_to(0 if each is None else each, expected.value.shape), _SAMPLE)
        for each in (expected.value, expected.bound, expected.deviation)
    )
    kept = np.isfinite(value)
    due = replace(expected, value=value[kept], bound=bound[kept], deviation=deviation[kept])
    return due, places_in(expected.value.size, _SAMPLE)[kept]


def _passes(wrong: Array, due: Bounded, slack: float) -> bool:
    bits = due.dtype.encode(wrong)
    is_changed = (bits != due.dtype.encode(due.value)).any()
    return bool(is_changed) and not judge("", bits, due, slack).complaint


def missed_corruption(expected: Bounded, coarsest: DType, slack: float, scale: float) -> str:
    """A simple corruption of the right answer that would pass, in words, or "" if none would.

    An output that is 0 by the mathematics needs only a bound that is small beside `scale`.
    """
    if expected.value.size and np.isnan(sample_of(expected.value)).all():
        return "anything that is NaN throughout, as the reference is"
    due, _ = _sample(expected)
    value, bound, size = due.value, due.bound, np.abs(due.value)
    if not bound.any() or ((size <= _FLOAT64_NOISE * bound) & (bound <= _ZERO_BOUND * scale)).all():
        return ""
    if _passes(np.zeros(value.shape), due, slack):
        return "all zeros"
    typical = np.sqrt(np.square(value).mean()) if due.dtype.is_float else 1
    blind = np.mean(bound * slack >= np.maximum(size, typical) + np.finfo(float).tiny)
    if due.dtype.is_float and blind > _MOST_BLIND:
        return f"zeros in {blind:.0%} of its elements"
    if not due.dtype.is_float:
        return f"errors of 1 in {blind:.0%} of its elements" if blind > 0.5 else ""
    share = max(_LEAST_ERROR, _ERROR_IN_ROUNDINGS * coarsest.unit_roundoff) * slack
    signs = np.random.default_rng(0).choice([-1, 1], value.shape)
    if due.dtype.itemsize > 1 and _passes(value * (1 + share * signs), due, slack):
        return f"errors of {share:.1%} in every element"
    return ""
