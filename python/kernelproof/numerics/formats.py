"""The table of number formats, and exact conversions between their bits and float64."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class DType:
    name: str
    library_name: str  # what numpy, ml_dtypes and torch call it
    itemsize: int  # a format of under 8 bits has a byte for each element
    dlpack_code: int = -1  # where DLPack has one for whole bytes
    precision: int = 0  # bits of the significand; 0 for an integer
    exponent_bits: int = 0
    beyond: Literal["infinity", "nan", "largest"] = "infinity"  # what too large a number becomes

    def __str__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.precision > 0

    @property
    def min_exponent(self) -> int:
        """Of the smallest normal number."""
        return 2 - (1 << self.exponent_bits - 1) if self.is_float else 0

    @property
    def unit_roundoff(self) -> float:
        return 2.0**-self.precision

    @property
    def underflow(self) -> float:
        """The most that rounding can change a subnormal number."""
        return 2.0 ** (self.min_exponent - self.precision)

    @property
    def overflow(self) -> float:
        """The least magnitude that rounds to infinity, in a format that has one."""
        return 2.0 ** (1 - self.min_exponent) * (2 - self.unit_roundoff)

    @cached_property
    def raw(self) -> np.dtype[Any]:
        """The integer type that holds its bits."""
        return np.dtype(f"{'i' if self.name.startswith('int') else 'u'}{self.itemsize}")

    @property
    def numpy(self) -> np.dtype[Any]:
        if self == BOOL or hasattr(np, self.library_name):
            return np.dtype(self.library_name)
        import ml_dtypes  # a device host may lack it, so no conversion here uses it

        scalar: type[np.generic] = getattr(ml_dtypes, self.library_name)
        return np.dtype(scalar)

    def encode(self, values: ArrayLike) -> Array:
        """The bits of the nearest elements. bf16 is rounded from fp32, as a kernel would."""
        if not self.is_float:
            return self._whole_numbers(np.asarray(values))
        with np.errstate(all="ignore"):
            if self.itemsize == 1:
                return self._nearest_byte(np.asarray(values, np.float64))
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

    def _nearest_byte(self, values: Array) -> Array:
        every = _every_value(self)
        sign, finite = len(every) // 2, int(np.isfinite(every).sum()) // 2
        if self.beyond == "largest" and np.isnan(values).any():
            raise ValueError(f"{self} cannot hold nan")
        size = np.minimum(np.abs(np.nan_to_num(values)), 2 * every[finite - 1])
        exponent = np.frexp(np.maximum(size, 2.0**self.min_exponent))[1] - 1
        steps = np.rint(np.ldexp(size, self.precision - 1 - exponent)).astype(int)
        code = np.minimum(steps + (exponent - self.min_exponent << self.precision - 1), finite)
        code = np.where(np.isnan(values), sign - 1, np.minimum(code, sign - 1))
        return np.asarray(code + sign * np.signbit(values), np.uint8)

    def decode(self, bits: Array) -> Array:
        """Floats as float64, and integers as int64."""
        if not self.is_float:
            return bits.astype(np.int64)
        if self.itemsize <= 2 and self != BF16:  # faster than numpy's own conversion of fp16
            return np.asarray(_every_value(self).take(bits, mode="wrap"))
        with np.errstate(invalid="ignore"):  # a signalling NaN
            if self == BF16:
                return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)
            return bits.view(self.numpy).astype(np.float64)

    def round(self, values: ArrayLike) -> Array:
        return self.decode(self.encode(values))


FORMATS = (
    FP32 := DType("fp32", "float32", 4, 2, precision=24, exponent_bits=8),
    FP16 := DType("fp16", "float16", 2, 2, precision=11, exponent_bits=5),
    BF16 := DType("bf16", "bfloat16", 2, 4, precision=8, exponent_bits=8),
    FP8 := DType("fp8", "float8_e4m3fn", 1, 10, precision=4, exponent_bits=4, beyond="nan"),
    FP8_E5M2 := DType("fp8-e5m2", "float8_e5m2", 1, 12, precision=3, exponent_bits=5),
    FP4 := DType("fp4", "float4_e2m1fn", 1, precision=2, exponent_bits=2, beyond="largest"),
    UINT8 := DType("uint8", "uint8", 1, 1),
    BOOL := DType("bool", "bool", 1, 6),
    INT8 := DType("int8", "int8", 1, 0),
    INT32 := DType("int32", "int32", 4, 0),
    INT64 := DType("int64", "int64", 8, 0),
)
FLOATS = (FP16, BF16, FP32)  # those that the ops compute with
BY_LIBRARY_NAME = {dtype.library_name: dtype for dtype in FORMATS}


@cache
def _every_value(dtype: DType) -> Array:
    """By its bits."""
    scale = 1 << dtype.precision - 1
    exponent, fraction = np.divmod(np.arange(scale << dtype.exponent_bits), scale)
    sizes = np.ldexp(
        fraction / scale + (exponent > 0), np.maximum(exponent - 1, 0) + dtype.min_exponent
    )
    if dtype.beyond == "infinity":
        sizes[-scale:] = np.where(fraction[-scale:], np.nan, np.inf)
    elif dtype.beyond == "nan":
        sizes[-1] = np.nan
    return np.concatenate([sizes, -sizes])


def coarser(a: DType, b: DType | None) -> DType:
    return b if b and b.unit_roundoff > a.unit_roundoff else a


def dtype_named(library_name: str, itemsize: int) -> DType:
    """Any other type is described well enough to say that it is the wrong one."""
    return BY_LIBRARY_NAME.get(library_name) or DType(library_name, library_name, itemsize)
