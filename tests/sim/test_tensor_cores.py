"""wmma, in every shape, type and layout. Triton referees the layouts of mma and ldmatrix."""

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError
from sim.tools import DTYPES, kernels

KINDS = [
    f"{types}_{shape}"
    for types in ("fp16_fp32", "fp16_fp16", "bf16_fp32", "i8_i32")
    for shape in ("16x16x16", "32x8x16", "8x32x16")
] + ["fp32_fp32_16x16x8", "fp64_fp64_8x8x4"]


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("kind", KINDS)
def test_product(kind, layout):
    operand, total, shape = kind.split("_")
    m, n, k = map(int, shape.split("x"))
    # Small whole numbers make every sum exact, so a single misplaced element shows.
    a, b, c = np.random.default_rng(0).integers(-4, 5, (3, 64, 64))
    expected = c.copy()
    expected[:m, :n] = 2 * c[:m, :n] + a[:m, : 4 * k] @ b[: 4 * k, :n]

    order = "C" if layout == "rows" else "F"
    c = c.astype(DTYPES[total], order)
    operands = [matrix.astype(DTYPES[operand], order) for matrix in (a, b)]
    kernels("tensor_cores").launch(f"{kind}_{layout}", 1, 32, c, *operands)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("threads", "rows", "kind"), [(32, 15, "out-of-bounds"), (31, 16, "barrier-divergence")]
)
def test_faults(threads, rows, kind):
    c, b = np.zeros((64, 64), np.float32), np.zeros((64, 64), np.float16)
    with pytest.raises(KernelFaultError) as caught:
        kernels("tensor_cores").launch("fp16_fp32_16x16x16_rows", 1, threads, c, b[:rows].copy(), b)
    assert {finding.kind for finding in caught.value.findings} == {kind}
