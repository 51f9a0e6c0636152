"""What a spec says that an output must be, and the pieces that bounds are built from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from kernelproof.numerics.formats import FP32, Array, DType

SMALLEST_BLOCK = 4  # of the products that matrix hardware sums at once: 16 bytes of tf32
EPS32 = FP32.unit_roundoff
TINY32 = 2.0**FP32.min_exponent  # what a device that flushes subnormals may lose in one step


@dataclass
class Exact:
    dtype: DType
    bits: Array
    axes: tuple[str, ...] = ()  # what an index along each of the last axes is, as in "head"
    complaint: str = ""  # what to say of a difference, where the bits stand for many right answers


@dataclass
class Bounded:
    """Each element lies within `bound` of `value`. NaN and infinities must match."""

    dtype: DType
    value: Array
    bound: Array
    # The size that each element's rounding error is in proportion to, for the test of bias.
    # Elements where it is 0 take no part.
    bias_scale: Array | None = None
    axes: tuple[str, ...] = ()
    rows_round_alike: bool = True  # a row shares a factor, so the test of bias needs many rows
    # With each error's standard deviation, the errors are also judged together, for noise and bias.
    deviation: Array | None = None
    independent: float = 1.0  # how many of them are


Expected = Exact | Bounded


def rounded_exactly(value: Array, dtype: DType) -> Bounded:
    """For a result that fp32 arithmetic gets exactly in any order, so that only one is right."""
    return Bounded(dtype, dtype.round(value), np.zeros(()))


def half_ulp(magnitude: ArrayLike, dtype: DType) -> Array:
    """The most that rounding to `dtype` changes a number of at most this magnitude."""
    if not dtype.is_float:
        return np.full(np.shape(magnitude), 0.5)
    binade = np.asarray(magnitude, np.float64).view(np.uint64) & np.uint64(0x7FF << 52)
    return np.maximum(binade.view(np.float64) * dtype.unit_roundoff, dtype.underflow)


def after_rounding(value: Array, error: Array, dtype: DType) -> Array:
    """The error once a number within `error` of `value` is rounded to `dtype` and stored."""
    bound = half_ulp(np.abs(value) + error, dtype)
    bound += error
    bound += TINY32
    return bound


def product_roundings(count: ArrayLike, block: int = SMALLEST_BLOCK) -> Array:
    """Matrix hardware cuts off each term of a block of products, and then the block's sum."""
    return np.add(count, np.ceil(np.divide(count, block)))


def accumulated(roundings: ArrayLike) -> Array:
    """The relative error of this many fp32 roundings in a row, in the worst case."""
    growth: Array = np.expm1(np.asarray(roundings) * EPS32)
    return growth
