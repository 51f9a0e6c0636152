"""Rounding to FP8, for every op that does it."""

from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import FP8, Array
from kernelproof.specs import faults

MOST = 448.0


def quantised(x: Approx, scale: Any) -> Bounded:
    """A kernel may divide, or multiply by the reciprocal."""
    inverse = 1 / (scale if isinstance(scale, Approx) else Approx(scale))
    scaled: Any = x * inverse
    due: Bounded = scaled.clip(-MOST, MOST).stored(FP8)
    return due


def to_fp8(x: Array, scale: Any, way: str) -> Array:
    """For mutants."""
    scale = np.asarray(scale, np.float32)
    if way == "multiplies by the scale":
        x = x * scale
    else:
        x = x * (1 / scale) if way == "by the reciprocal" else x / scale
    x = x if way == "does not clamp" else np.clip(x, -MOST, MOST)
    if way == "flushes subnormals":
        x = x * (np.abs(x) >= 2**-6)
    if way == "clamps to 240":
        x = np.clip(x, -240, 240)
    rounding = faults.truncated if way == "truncates the result" else faults.nearest
    return rounding(x, FP8.numpy).astype(FP8.numpy)
