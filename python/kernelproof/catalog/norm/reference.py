"""RMS normalisation."""

from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import Array, DType
from kernelproof.numerics.judge import BIAS_LEAST_ROWS

# A row's elements share its factor, and may all round one way. Under this one they do not, as it is
# far from any simple fraction. 16 bits hold it exactly, so rounding it adds no bias either.
EVEN_HANDED_FACTOR = 207 / 256


def _normalised(x: Any, eps: float) -> Any:
    total = (x * x).sum(-1, keepdims=True)
    if isinstance(x, Approx) and _sums_exactly(x.value):
        total = Approx(total.value)  # in fp32 a wide sum's bound would hide one dropped element
    return x / np.sqrt(total / x.shape[-1] + eps)


def _sums_exactly(x: Array) -> bool:
    """Whether the width and every magnitude are one power of two each, so no order rounds."""
    size = abs(x.flat[0]) if x.size else 0
    are_powers = (np.frexp([size, x.shape[-1]])[0] == 0.5).all() and x.shape[-1] <= 1 << 24
    return bool(are_powers and (np.abs(x) == size).all())


def rms_norm(
    x: Array, weight: Array, eps: float, dtype: DType, unrounded: Array | None = None
) -> Bounded:
    """`unrounded` is what `x` was rounded from, if a kernel may have kept that in registers."""
    normal: Approx = _normalised(Approx(x), eps)
    if unrounded is not None:
        normal = normal.or_else(_normalised(unrounded, eps))
    result: Approx = normal.rounded(dtype) * Approx(weight)
    due = result.stored(dtype)
    if due.bias_scale is not None and x.size < BIAS_LEAST_ROWS * x.shape[-1]:
        factors = np.frexp((np.square(x).mean(-1, keepdims=True) + eps) ** -0.5)[0]
        due.bias_scale *= np.abs(factors / EVEN_HANDED_FACTOR - 1) < dtype.unit_roundoff / 16
        due.rows_round_alike = False
    return due


def admitting_overflow(unrounded: Bounded, overflowed: Array, result: Array) -> Bounded:
    """A sum may be infinite once it is stored, and a kernel may normalise either form of it.

    The stored form can make that element NaN or infinite, and any element of its row 0.
    """
    is_stored_form = (result == 0) | (overflowed & ~np.isfinite(result))
    admitted = overflowed.any(-1, keepdims=True) & is_stored_form
    return replace(unrounded, value=np.where(admitted, result, unrounded.value))
