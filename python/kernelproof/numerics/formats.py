"""Element types, and exact conversions between their bits and float64."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class DType:
    name: str
    library_name: str  # what numpy, ml_dtypes and torch call it
    itemsize: int
    precision: int = 0  # bits of the significand; 0 for an integer
    min_exponent: int = 0  # of the smallest normal number

    def __str__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.precision > 0

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision

    @property
    def underflow(self) -> float:
        """The most that rounding can change a subnormal number."""
        return 2.0 ** (self.min_exponent - self.precision)

    @property
    def overflow(self) -> float:
        """The least magnitude that rounds to infinity."""
        return 2.0 ** (1 - self.min_exponent) * (2 - self.unit_roundoff)

    @property
    def raw(self) -> np.dtype[Any]:
        """The integer type that holds its bits."""
        return np.dtype(f"{'i' if self.name.startswith('int') else 'u'}{self.itemsize}")

    @property
    def numpy(self) -> np.dtype[Any]:
        if hasattr(np, self.library_name):
            return np.dtype(self.library_name)
        import ml_dtypes  # a device host may lack it, and device arrays do not need it

        scalar: type[np.generic] = getattr(ml_dtypes, self.library_name)
        return np.dtype(scalar)

    def encode(self, values: ArrayLike) -> Array:
        """The bits of the nearest elements. bf16 is rounded from fp32, as a kernel would."""
        if not self.is_float:
            return self._whole_numbers(np.asarray(values))
        with np.errstate(all="ignore"):
            if self != BF16:
                return np.asarray(values).astype(self.numpy).view(self.raw)
            single = np.asarray(values).astype(np.float32)
            bits = single.view(np.uint32)
            nearest = np.asarray((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16, np.uint16)
            nearest[np.isnan(single)] = 0x7FC0
            return nearest

    def _whole_numbers(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            bits = values.astype(self.raw)
        if (lost := bits != (np.trunc(values) if values.dtype.kind == "f" else values)).any():
            raise ValueError(f"{self} cannot hold {values[lost].flat[0]}")
        return bits

    def decode(self, bits: Array) -> Array:
        """Floats as float64, and integers as int64."""
        if not self.is_float:
            return bits.astype(np.int64)
        if self == FP8:  # by hand, so that a device host can judge a cache without ml_dtypes
            exponent, fraction = (bits >> 3 & 15).astype(int), (bits & 7) / 8
            size = np.ldexp(fraction + (exponent > 0), np.maximum(exponent, 1) - 7)
            return np.where(bits & 127 == 127, np.nan, np.where(bits > 127, -size, size))
        with np.errstate(invalid="ignore"):  # a signalling NaN
            if self == BF16:
                return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
            if self == FP16:
                return np.asarray(_every_fp16().take(bits, mode="wrap"))
            return bits.view(self.numpy).astype(np.float64)

    def round(self, values: ArrayLike) -> Array:
        return self.decode(self.encode(values))


FP32 = DType("fp32", "float32", 4, 24, -126)
FP16 = DType("fp16", "float16", 2, 11, -14)
BF16 = DType("bf16", "bfloat16", 2, 8, -126)
FP8 = DType("fp8", "float8_e4m3fn", 1, 4, -6)
UINT8 = DType("uint8", "uint8", 1)
INT32 = DType("int32", "int32", 4)
INT64 = DType("int64", "int64", 8)

FLOATS = (FP16, BF16, FP32)  # those that the ops compute with
BY_LIBRARY_NAME = {dtype.library_name: dtype for dtype in (*FLOATS, FP8, UINT8, INT32, INT64)}


@cache
def _every_fp16() -> Array:
    """Looking one up is faster than numpy's conversion."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


def dtype_named(library_name: str, itemsize: int) -> DType:
    """Any other type is described well enough to say that it is the wrong one."""
    return BY_LIBRARY_NAME.get(library_name) or DType(library_name, library_name, itemsize)
