"""Triton's compiler knows the hardware's layouts, so its kernels must give numpy's answers here.

A finding fails a test too: `launch` raises on one.
"""

import numpy as np
import pytest

from hip.tools import CHIPS
from kernelproof.sim import Uninitialised
from sim import referee
from sim.referee import DTYPES, normal, ran, triton_fixture

triton = triton_fixture("hip.triton_kernels")


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("dtype", "width"), [("fp32", 781), ("bf16", 1008)])
def test_softmax(triton, chip, dtype, width):
    assert ran(referee.checked_softmax(triton, chip, dtype, width, dtype == "bf16"), "dpp")


@pytest.mark.parametrize(
    ("chip", "dtype", "total", "side", "instructions"),
    [
        ("gfx942", "fp16", "fp32", 32, "f32_32x32x8_f16 buffer_load"),
        ("gfx942", "bf16", "fp32", 16, "f32_16x16x16_bf16"),
        ("gfx942", "fp32", "fp32", 32, "f32_32x32x4_xf32"),
        ("gfx942", "fp64", "fp64", 16, "f64_16x16x4_f64"),
        ("gfx942", "i8", "i32", 16, "i32_16x16x32_i8"),
        ("gfx942", "fp8e4b8", "fp32", 32, "f32_32x32x16_fp8_fp8"),
        ("gfx950", "fp16", "fp32", 16, "f32_16x16x32_f16 ds_read_b64_tr_b16 lds"),
        ("gfx950", "bf16", "fp32", 32, "f32_32x32x16_bf16"),
        ("gfx950", "fp32", "fp32", 32, "f32_32x32x2_f32"),
        ("gfx950", "i8", "i32", 32, "i32_32x32x32_i8 ds_read_b64_tr_b8"),
        ("gfx950", "fp8e4nv", "fp32", 32, "f32_32x32x64_f8f6f4"),
        ("gfx950", "fp8e5", "fp32", 16, "f32_16x16x32_bf8_bf8"),
    ],
)
def test_matmul(triton, chip, dtype, total, side, instructions):
    options = {"matrix_instr_nonkdim": side}
    launch = referee.checked_matmul(triton, chip, dtype, total, 64, True, options)
    assert [words for words in instructions.split() if not ran(launch, words)] == []


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(("dtype", "dim", "causal"), [("fp16", 64, False), ("bf16", 128, True)])
def test_flash_attention(triton, chip, dtype, dim, causal):
    assert ran(referee.checked_attention(triton, chip, dtype, dim, causal, causal), "v_mfma")


def test_waves_that_take_turns(triton):
    """On large tiles Triton holds half of the waves one barrier behind the others, on purpose."""
    a, b = (np.random.default_rng(seed).integers(-3, 4, (256, 256)) for seed in range(2))
    c = np.empty((256, 256), np.float32)
    types, options = (
        "*fp32:16 *fp16:16 *fp16:16 i32:16",
        {"num_warps": 8, "matrix_instr_nonkdim": 16},
    )
    kernel = triton.compile_for("gfx942", triton.one_tile, types, True, options, TILE=256, DEPTH=64)
    launch = kernel.launch(1, Uninitialised(c), a.astype("f2"), b.astype("f2"), 256)
    np.testing.assert_array_equal(c, a @ b)
    assert ran(launch, "s_setprio")


@pytest.mark.parametrize(
    ("chip", "narrow", "wide"),
    [
        ("gfx942", "fp8e4b8", "fp32"),
        ("gfx950", "fp8e4nv", "fp32"),
        ("gfx950", "fp8e5", "fp16"),
        ("gfx950", "fp8e4nv", "bf16"),
    ],
)
def test_8_bit_floats(triton, chip, narrow, wide):
    x = (normal("fp32", 1024) * 2.0 ** np.resize(np.arange(-12, 6), 1024)).astype(DTYPES[wide])
    every = np.arange(1024).astype(np.uint8).view(DTYPES[narrow])
    narrowed, widened = np.empty_like(every), np.empty_like(x)
    kernel = triton.compile_for(chip, triton.convert, f"*{narrow}:16 *{wide}:16 " * 2, SIZE=1024)
    assert ran(kernel.launch(1, narrowed, widened, every, x), "8_")
    np.testing.assert_array_equal(narrowed.astype("f4"), x.astype(narrowed.dtype).astype("f4"))
    np.testing.assert_array_equal(widened.astype("f4"), every.astype("f4"))


@pytest.mark.parametrize("chip", CHIPS)
def test_scan_sort_and_atomics(triton, chip):
    x = np.random.default_rng(0).permutation(1024).astype(np.int32).reshape(4, 256)
    out, totals = np.empty((4, 2, 256), np.int32), np.zeros(256, np.float32)
    kernel = triton.compile_for(chip, triton.rank, "*i32:16 *fp32:16 *i32:16", True, SIZE=256)
    kernel.launch(4, Uninitialised(out), totals, x)
    np.testing.assert_array_equal(out[:, 0], x.cumsum(1) + x.argmax(1)[:, None])
    np.testing.assert_array_equal(out[:, 1], np.sort(x))
    np.testing.assert_array_equal(totals, x.sum(0))
