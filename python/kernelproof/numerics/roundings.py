"""What a rounding does to an `Estimate`, and what the output must be that is stored from one."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.numerics.blocks import Block, for_blocks
from kernelproof.numerics.estimate import (
    LEAST,
    UNIFORM,
    Estimate,
    new_source,
    or_nearest,
    ranked,
    settled,
    together,
)
from kernelproof.numerics.expected import EPS32, Bounded, after_rounding
from kernelproof.numerics.formats import FP32, Array, DType
from kernelproof.numerics.samples import neighbours_in, sample_of


def rounded(x: Estimate, dtype: DType, is_kept: bool = False) -> Estimate:
    """A kernel may round here, or not. It may scale first, so the binade is unknown.

    With `is_kept` the value is rounded too, as a kernel has it that keeps every rounding.
    """
    if x.fits == dtype:
        return x
    if is_kept:
        x = replace(x, value=np.asarray(dtype.round(x.value)))
        x = x if x.is_exact else replace(x, error=np.where(np.isfinite(x.value), x.error, 0))
    value = x.value
    if dtype == FP32 or not value.size:
        return x
    if x.is_exact:
        x = or_nearest(x, dtype)
        if x.is_exact:
            return replace(x, fits=dtype)
        x = x.within(np.minimum(x.error, LEAST))
    old, flat = ranked(x, max(value.ndim, 1)), np.atleast_1d(value)
    error, ratio = np.empty(flat.shape), np.empty(flat.shape, np.float32)
    alike = _share_alike(flat, dtype)
    common = None if old.common is None and not alike else np.empty(flat.shape, np.float32)

    def work(block: Block) -> float:
        before = old.error[block]
        own = _rounding(flat[block], before, dtype)
        earlier = before * old.ratio[block]
        deviation = np.sqrt(np.square(earlier) + np.square(own) / 3) + LEAST
        error[block] = total = settled(flat[block], before + own)
        ratio[block] = np.fmin(deviation / (total + LEAST), 1)
        earlier /= deviation
        if common is not None:
            share: Any = None if old.common is None else old.common[block] * np.fmin(earlier, 1)
            if alike:
                share = together(
                    share, np.copysign(own / deviation * (alike * UNIFORM), flat[block])
                )
            common[block] = np.fmax(np.fmin(share, 1), -1)
        return float(np.fmin(np.square(earlier[..., ::7]), 1).mean())

    lump = max(x.lump * float(np.mean(for_blocks(flat.shape, work))), 1 / value.size)
    sources = x.sources | {new_source()}
    result = Estimate(flat, error, ratio, common, sources, lump, x.is_constant, dtype)
    return result.moved(lambda field: field.reshape(value.shape))


def _share_alike(values: Array, dtype: DType) -> float:
    """Of the roundings, that go as a neighbour's does since the values are nearly equal."""
    with np.errstate(invalid="ignore"):
        shares = [
            float(np.mean(np.abs(own - others) < np.abs(own) * dtype.unit_roundoff))
            for own, others in neighbours_in(values, 128)
        ]
    return max((share for share in shares if share > 0.1), default=0.0)


def _rounding(value: Array, error: Array, dtype: DType) -> Array:
    own: Array = (np.abs(value) + error) * dtype.unit_roundoff + dtype.underflow
    own *= error > 0
    return own


def stored(x: Estimate, dtype: DType) -> Bounded:
    """What an output must be. One of 16 bits was last `rounded`, and here its binade is known."""
    value = np.atleast_1d(x.value.astype(np.float64, copy=False))
    if x.is_exact or not value.size:
        return Bounded(dtype, value.reshape(x.value.shape), np.zeros(()))
    if not dtype.is_float or dtype.itemsize == 1:  # it was cast in steps
        return Bounded(dtype, value.reshape(x.value.shape), x.error)
    given, shape = ranked(x, value.ndim), x.value.shape
    bound, deviation = np.empty(value.shape), np.empty(value.shape)

    def work(block: Block) -> None:
        error, size = given.error[block], np.abs(value[block])
        deviation[block], is_inexact = error * given.ratio[block], error > 0
        if dtype != FP32:
            error = np.maximum(error - size * dtype.unit_roundoff - dtype.underflow, 0)
            error += size * EPS32  # it is rounded from fp32
        bound[block] = after_rounding(size, error, dtype) * is_inexact

    for_blocks(value.shape, work)
    sample = sample_of(value)
    distinct = len(np.unique(sample))  # equal values have equal errors
    independent = min(1 / (x.lump + LEAST), distinct if 2 * distinct < len(sample) else value.size)
    bound, deviation = bound.reshape(shape), deviation.reshape(shape)
    return Bounded(dtype, x.value, bound, deviation=deviation, independent=independent)
