"""mma and wgmma give the bits of a published model, and the bounds allow for what that loses."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

from kernelproof.sim import Module
from kernelproof.testing import FP32, Approx, assert_matches
from sim import matrix_bits
from sim.referee import triton_fixture
from sim.tools import DTYPES, ptx_kernel

triton = triton_fixture("sim.triton_kernels")
CHIPS = {"Ampere": "sm_80", "Hopper": "sm_90"}
FORMS = [
    "m16n8k16.f32.f16.f16.f32",
    "m16n8k8.f32.f16.f16.f32",
    "m16n8k16.f16.f16.f16.f16",
    "m16n8k16.f32.bf16.bf16.f32",
    "m16n8k8.f32.tf32.tf32.f32",
    "m16n8k4.f32.tf32.tf32.f32",
]
TYPES = {"f16": np.float16, "bf16": DTYPES["bf16"], "tf32": np.float32, "f32": np.float32}
TYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
GROUP_FORMS = [
    "k16.f32.f16.f16",
    "k16.f16.f16.f16",
    "k16.f32.bf16.bf16",
    "k8.f32.tf32.tf32",
    "k32.f32.e4m3.e4m3",
    "k32.f32.e5m2.e4m3",
    "k32.f32.e5m2.e5m2",
    "k32.f16.e4m3.e5m2",
]


def fragments(matrices, run):
    """Tiles of 8 rows, down and then across, in which each lane has `run` neighbours."""
    count, rows, columns = matrices.shape
    tiles = matrices.reshape(count, rows // 8, 8, columns // (4 * run), 4, run)
    by_lane = np.ascontiguousarray(tiles.transpose(0, 2, 4, 3, 1, 5))
    return by_lane.reshape(count, 32, -1).view(np.uint32)


def multiplied(target, form, a, b, c):
    """By mma, or by wgmma if the form is one of that, when A and C have the rows of four warps."""
    shape, types = form.split(".", 1)
    run, warps = 4 // a.itemsize, a.shape[1] // 16
    operands = (
        fragments(a.reshape(-1, 16, a.shape[2]), run),
        fragments(b.swapaxes(1, 2), run).repeat(warps, 0),
        fragments(c.reshape(-1, 16, 8), 2),
    )
    body = ".reg .b32 t, n, a<4>, b<2>, c<4>; .reg .b64 p; mov.u32 t, %tid.x; mov.u32 n, %ctaid.x;"
    body += f"mad.lo.u32 t, n, {32 * warps}, t;"
    lists = []
    for name, words in zip("abc", (it.shape[-1] for it in operands), strict=True):
        body += f"ld.param.u64 p, [of_{name}]; mad.wide.u32 p, t, {4 * words}, p;"
        body += "".join(f"ld.b32 {name}{at}, [p+{4 * at}];" for at in range(words))
        lists.append("{" + ", ".join(f"{name}{at}" for at in range(words)) + "}")
    if warps == 1:
        body += f"mma.sync.aligned.{shape}.row.col.{types} {', '.join([lists[2], *lists])};"
    else:
        options = "1, 1, 1" + ", 0" * (run == 2)
        body += f"""
            .shared .align 128 .b8 tile[256]; .reg .b64 d; mov.u64 d, tile; cvt.u32.u64 n, d;
            mov.u32 t, %laneid; mad.lo.u32 n, t, 4, n; st.shared.b32 [n], b0;
            st.shared.b32 [n+128], b1; fence.proxy.async; bar.sync 0;
            shr.u64 d, d, 4; or.b64 d, d, {8 << 16}; wgmma.fence.sync.aligned;
            wgmma.mma_async.sync.aligned.{form} {lists[2]}, {lists[0]}, d, {options};
            wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        """
    body += "".join(f"st.b32 [p+{4 * at}], c{at};" for at in range(words))
    code = ptx_kernel(body, ", ".join(f".param .u64 of_{name}" for name in "abc"))
    Module(code.replace("sm_80", target)).launch("k", len(a), 32 * warps, *operands)
    by_lane = operands[2].view(c.dtype).reshape(-1, 8, 4, 2, 2)
    return by_lane.transpose(0, 3, 1, 2, 4).reshape(c.shape)


def check_bits(target, form, model):
    shape, total, left, right, *_ = form.split(".")
    rows, depth, random = int(shape[1:3]), int(shape.partition("k")[2]), np.random.default_rng(0)
    a, b, c = (
        np.stack([matrix_bits.values(random, TYPES[name], *size) for _ in range(400)])
        for name, size in ((left, (rows, depth)), (right, (depth, 8)), (total, (rows, 8)))
    )
    due = matrix_bits.expected(model, a, b, c)
    matrix_bits.assert_same_bits(multiplied(target, form, a, b, c), due)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("chip", CHIPS)
def test_bits(chip, form):
    check_bits(CHIPS[chip], form, matrix_bits.model("nv_ptx").MMA(chip, form))


@pytest.mark.parametrize("form", [f"m64n8{rest}" for rest in GROUP_FORMS])
def test_bits_of_wgmma(form):
    check_bits("sm_90a", form, matrix_bits.model("nv_ptx").WGMMA("Hopper", form))


@pytest.mark.parametrize("form", ["m16n8k32.f32.e4m3.e4m3.f32", "m16n8k32.f32.e4m3.e5m2.f32"])
def test_bits_of_fp8_on_ada(form):
    check_bits("sm_89", form, matrix_bits.model("nv_ptx").MMA("Ada Lovelace", form))


@pytest.mark.parametrize("missing", ["AVX512", "AVX2"])
def test_narrower_vectors_agree(missing, monkeypatch):
    monkeypatch.setenv(f"KERNELPROOF_SIM_NO_{missing}", "1")
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_bits"]
    assert subprocess.run(command, check=False).returncode == 0


def product_on_an_a100(triton, a, b):
    name = {np.float16: "fp16", np.float32: "fp32"}[a.dtype.type]
    types = f"*fp32:16 *{name}:16 *{name}:16 i32 i32:16 i32:16"
    c = np.empty((len(a), b.shape[1]), np.float32)
    kernel = triton.compile_for("sm_80", triton.matmul, types, TILE=32, DEPTH=32)
    kernel.launch((1, 1), c, a, b, *c.shape, len(b))
    return c


@pytest.mark.parametrize(("dtype", "block"), [(np.float16, 8), (np.float32, 4)])
def test_the_worst_case_is_within_the_bound_of_a_product(triton, dtype, block):
    """After a 1, each term loses almost 2⁻²⁴, and each block's sum one more."""
    depth = 1024
    a, b = np.full((32, depth), 2**-12, dtype), np.full((depth, 32), 2**-12 * 1023 / 1024, dtype)
    b[::block] = 2**-12 * 2047 / 1024
    a[:, 0], b[0] = 1, 1
    due = (Approx(a.astype(float)) @ Approx(b.astype(float))).stored(FP32)
    error = np.abs(product_on_an_a100(triton, a, b) - due.value)
    assert (error > (depth + 0.9 * depth / block) * 2**-24).all()
    assert (error <= due.bound).all()
    assert dtype != np.float32 or (error > 0.99 * due.bound).all()


@pytest.mark.parametrize("data", ["signed", "positive", "large_first"])
def test_a_long_product_matches_torchs_and_twice_its_loss_does_not(triton, data):
    random = np.random.default_rng(0)
    a, b = random.normal(size=(32, 8192)), random.normal(size=(8192, 32))
    if data != "signed":
        a, b = np.abs(a), np.abs(b)
    if data == "large_first":
        a[:, :256] *= 1000
    a, b = a.astype(np.float16), b.astype(np.float16)
    found, exact = product_on_an_a100(triton, a, b), a.astype(float) @ b.astype(float)

    def judge(result):
        inputs = torch.from_numpy(a), torch.from_numpy(b)
        given = torch.from_numpy(result.astype(np.float32))
        assert_matches(lambda a, b: given, lambda a, b: a.float() @ b.float(), *inputs)

    judge(found)
    if data == "large_first":
        with pytest.raises(AssertionError):
            judge(2 * found - exact)
