"""What the cache ops are given to move."""

import numpy as np

from kernelproof.numerics.formats import FLOATS
from kernelproof.specs.case import Case
from kernelproof.specs.operand import Operand, Role


def contents(case: Case, rng: np.random.Generator, shape: tuple[int, ...], role: Role) -> Operand:
    """Ordinary numbers; any finite ones; or any bits at all, as NaN payloads must survive too."""
    dtype, data = case.dtype, case.params.get("data")
    if dtype in FLOATS and data not in ("range", "any-bits"):
        return Operand(dtype, dtype.encode(rng.random(shape, np.float32) * 8 - 4), role)
    bits = rng.integers(0, 256**dtype.itemsize, shape, dtype.raw)
    if data == "range" and dtype.is_float:
        bits[~np.isfinite(dtype.decode(bits))] = dtype.encode(-0.0)
    return Operand(dtype, bits, role)
