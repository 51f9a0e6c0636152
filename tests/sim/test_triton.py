"""Triton's compiler knows the hardware's layouts, so its kernels must give numpy's answers here.

A finding fails a test too: `launch` raises on one.
"""

from types import ModuleType

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError, Uninitialised
from sim import referee
from sim.referee import normal, ran, rounding, triton_fixture

triton = triton_fixture("sim.triton_kernels")


@pytest.mark.parametrize(("dtype", "width"), [("fp32", 781), ("bf16", 1024)])
def test_softmax(triton: ModuleType, dtype: str, width: int) -> None:
    referee.checked_softmax(triton, "sm_80", dtype, width)


@pytest.mark.parametrize(("dtype", "width"), [("fp32", 1001), ("fp16", 2000)])
def test_layer_norm(triton: ModuleType, dtype: str, width: int) -> None:
    x, weight, bias = normal(dtype, 5, width), normal(dtype, width, seed=1), normal(dtype, width)
    out = np.empty_like(x)
    types = f"*{dtype}:16 " * 4 + "i32" + ":16" * (width % 16 == 0) + " fp32"
    triton.compile_for("sm_80", triton.layer_norm, types, BLOCK=2048).launch(
        5, Uninitialised(out), x, weight, bias, width, 1e-5
    )
    wide = x.astype(np.float64)
    centred = wide - wide.mean(1, keepdims=True)
    expected = centred / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * weight + bias
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=rounding(dtype), atol=3e-6)


@pytest.mark.parametrize(
    ("dtype", "total", "shape"),
    [
        ("fp16", "fp32", "m16n8k16"),
        ("bf16", "fp32", "m16n8k16"),
        ("fp16", "fp16", "m16n8k16"),
        ("fp32", "fp32", "m16n8k8"),
        ("i8", "i32", "m16n8k32"),
    ],
)
def test_matmul(triton: ModuleType, dtype: str, total: str, shape: str) -> None:
    launch = referee.checked_matmul(triton, "sm_80", dtype, total, 32)
    assert ran(launch, f"mma.sync.aligned.{shape}")
    assert ran(launch, "cp.async")
    assert ran(launch, "ldmatrix")


@pytest.mark.parametrize(("dtype", "dim", "causal"), [("fp16", 64, False), ("bf16", 128, True)])
def test_flash_attention(triton: ModuleType, dtype: str, dim: int, causal: bool) -> None:
    launch = referee.checked_attention(triton, "sm_80", dtype, dim, causal)
    assert ran(launch, "cp.async")
    assert ran(launch, ".trans")


@pytest.mark.parametrize("warps", [1, 8])
def test_scan_sort_gather_and_histogram(triton: ModuleType, warps: int) -> None:
    x, out = np.random.default_rng(0).integers(0, 64, 512, np.int32), np.zeros((5, 512), np.int32)
    kernel = triton.compile_for(
        "sm_80", triton.row_statistics, "*i32:16 *i32:16", options={"num_warps": warps}, BLOCK=512
    )
    kernel.launch(1, Uninitialised(out), x)
    np.testing.assert_array_equal(out[:3], [x.cumsum(), np.sort(x)[::-1], x[::-1]])
    assert (out[3, :64].tolist(), out[4, 0]) == (np.bincount(x).tolist(), x.argmax())


def test_programs_may_take_turns_under_a_lock(triton: ModuleType) -> None:
    x, total = np.arange(40 * 256, dtype=np.int32).reshape(40, 256), np.zeros(256, np.int32)
    kernel = triton.compile_for("sm_80", triton.locked_sum, "*i32:16 *i32 *i32:16", BLOCK=256)
    kernel.launch(40, total, np.zeros(1, np.int32), x)
    np.testing.assert_array_equal(total, x.sum(0))


def test_split_matmul_of_packed_weights(triton: ModuleType) -> None:
    random = np.random.default_rng(0)
    a, weights = random.integers(-3, 4, (16, 128)), random.integers(0, 16, (128, 64), np.uint8)
    c, packed = np.zeros((16, 64), np.float32), weights[:, ::2] | weights[:, 1::2] << 4
    types = "*fp32:16 *fp16:16 *u8:16"
    triton.compile_for("sm_80", triton.split_int4_matmul, types, N=64, K=128).launch(
        4, c, a.astype(np.float16), packed
    )
    np.testing.assert_array_equal(c, a @ (weights - 8.0))


def test_a_fault_names_the_line_of_python(triton: ModuleType) -> None:
    x = normal("fp32", 7, 781)
    kernel = triton.compile_for("sm_80", triton.softmax, "*fp32:16 *fp32:16 i32", BLOCK=1024)
    with pytest.raises(KernelFaultError, match=r"out-of-bounds: a global read.*_kernels.py:\d+"):
        kernel.launch(8, np.empty((8, 781), np.float32), x, 781)


@pytest.mark.parametrize("length", [16, 64])
def test_threads_that_only_repeat_a_load_do_not_race(triton: ModuleType, length: int) -> None:
    x = np.arange(length, dtype=np.int32)
    kernel = triton.compile_for("sm_80", triton.add_in_place, "*i32:16 i32", BLOCK=length)
    kernel.launch(1, x, 0)
    assert x.tolist() == list(range(1, length + 1))
    with pytest.raises(KernelFaultError, match="global-race"):
        kernel.launch(1, x, 1)
