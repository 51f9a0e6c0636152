"""Most cases run in one dtype each, taken in turn."""

import itertools
from collections.abc import Iterator

from kernelproof.numerics.formats import BF16, FP16, FP32, DType


def any_dtype() -> Iterator[DType]:
    return itertools.cycle((FP16, BF16, FP16, BF16, FP32))


def half_dtypes() -> Iterator[DType]:
    """For edges of the tensor-core kernels, which fp32 does not take."""
    return itertools.cycle((BF16, FP16))
