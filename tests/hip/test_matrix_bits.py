"""MFMA gives the bits of the published model of an MI300."""

import re

import ml_dtypes
import numpy as np
import pytest

from hip.tools import PROGRAMS, kernels
from sim import matrix_bits

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "xf32": np.float32}
TYPES |= {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}


def by_lane(rows):
    count, side, _ = rows.shape
    return np.ascontiguousarray(rows.reshape(count, side, 64 // side, -1).swapaxes(1, 2))


@pytest.mark.parametrize(
    "name", re.findall(r"^MFMA\((\w+)", (PROGRAMS / "matrix.hip").read_text(), re.M)
)
def test_bits(name):
    _, shape, *factors = name.split("_")
    side, _, depth = map(int, shape.split("x"))
    random = np.random.default_rng(0)
    a, b, c = (
        np.stack([matrix_bits.values(random, dtype, *size) for _ in range(200)])
        for dtype, size in (
            (TYPES[factors[0]], (side, depth)),
            (TYPES[factors[-1]], (depth, side)),
            (np.float32, (side, side)),
        )
    )
    due = matrix_bits.expected(matrix_bits.model("amd").MFMA("CDNA3", name), a, b, c)

    found = c.copy()
    sums = found.reshape(len(c), -1, 64 // side, 4, side).transpose(0, 2, 4, 1, 3)
    registers = np.ascontiguousarray(sums)
    module = kernels("matrix.hip", "gfx942")
    module.launch(name, len(c), 64, by_lane(a), by_lane(b.swapaxes(1, 2)), registers)
    sums[:] = registers
    matrix_bits.assert_same_bits(found, due)
