"""What the cache ops are given to move."""

import numpy as np

from kernelproof.specs.case import Case
from kernelproof.specs.operand import Operand, Role


def contents(case: Case, rng: np.random.Generator, shape: tuple[int, ...], role: Role) -> Operand:
    """Ordinary numbers; or any bits at all, NaN payloads among them, which must survive too."""
    dtype = case.dtype
    if dtype.is_float and case.params.get("data") != "any-bits":
        return Operand(dtype, dtype.encode(rng.random(shape, np.float32) * 8 - 4), role)
    return Operand(dtype, rng.integers(0, 256**dtype.itemsize, shape, dtype.raw), role)
