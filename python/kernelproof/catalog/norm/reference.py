"""RMS normalisation in float64, with its bound. docs/bounds.md has the derivation."""

from dataclasses import replace

import numpy as np

from kernelproof.numerics.expected import (
    Bounded,
    accumulated,
    after_intermediate_rounding,
    after_rounding,
    where_rounding_dominates,
)
from kernelproof.numerics.formats import Array, DType


def _normalised(x: Array, eps: float) -> Array:
    mean_square = np.square(x).sum(-1, keepdims=True) / x.shape[-1]
    normal: Array = x / np.sqrt(mean_square + eps)
    return normal


def _sums_exactly(x: Array) -> bool:
    """Whether the width and every magnitude are one power of two each, so no order rounds."""
    size = abs(x.flat[0]) if x.size else 0
    are_powers = (np.frexp([size, x.shape[-1]])[0] == 0.5).all() and x.shape[-1] <= 1 << 24
    return bool(are_powers and (np.abs(x) == size).all())


def rms_norm(
    x: Array, weight: Array, eps: float, dtype: DType, unrounded: Array | None = None
) -> Bounded:
    """`unrounded` is what `x` was rounded from, if a kernel may have kept that in registers."""
    normal = _normalised(x, eps)
    value = normal * weight

    # The root halves the mean's error. An approximate root, a division and two products follow.
    relative = accumulated(((0 if _sums_exactly(x) else x.shape[-1]) + 4) / 2 + 10)
    error = np.abs(normal) * relative
    if unrounded is not None:
        error += np.abs(_normalised(unrounded, eps) - normal)
    error = after_intermediate_rounding(normal, error, dtype) * np.abs(weight)
    bias_scale = where_rounding_dominates(value, np.abs(value) * relative, dtype)
    return Bounded(dtype, value, after_rounding(value, error, dtype), bias_scale)


def admitting_overflow(unrounded: Bounded, overflowed: Array, result: Array) -> Bounded:
    """A sum may be infinite once it is stored, and a kernel may normalise either form of it.

    The stored form can make that element NaN or infinite, and any element of its row 0.
    """
    is_stored_form = (result == 0) | (overflowed & ~np.isfinite(result))
    admitted = overflowed.any(-1, keepdims=True) & is_stored_form
    return replace(unrounded, value=np.where(admitted, result, unrounded.value))
