"""The CPU's products. Sums of whole numbers are exact in any order."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn


@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
@pytest.mark.parametrize("is_scaled", [False, True])
@pytest.mark.parametrize(("rows", "k"), [(70, 384), (33, 300), (8, 8300)])
def test_every_count_of_tokens(each_isa, dtype, is_scaled, rows, k):
    rng, counts = np.random.default_rng(k), np.arange(1, 36, dtype=np.int32)
    a, b = (rng.integers(-1, 2, shape) for shape in ((counts.sum(), k), (len(counts), rows, k)))
    scales = np.float32(rng.integers(1, 3, (len(counts), 1, -(-k // 128))))
    whole = b * scales.repeat(128, -1)[..., :k] ** is_scaled
    runs = np.split(np.float32(a), counts.cumsum()[:-1])
    due = np.concatenate([run @ w.T for run, w in zip(runs, whole, strict=True)]).astype(dtype)
    a, b = a.astype(dtype), b.astype(float8_e4m3fn if is_scaled else dtype)
    for ops in each_isa:
        out = np.zeros_like(due)
        ops.group_gemm(a, b, counts, out, b_scale=scales if is_scaled else None)
        assert (out == due).all(), ops.variant


@pytest.mark.parametrize("dtype", [bfloat16, np.float32])
@pytest.mark.parametrize("tokens", [1, 37])
@pytest.mark.parametrize("layout", ["gate_up", "interleaved"])
def test_more_threads_narrow_the_tasks_and_change_no_bit(
    each_isa, set_threads, dtype, tokens, layout
):
    rng, hidden, width = np.random.default_rng(tokens), 600, 300
    shapes = (tokens, hidden), (2, 2 * width, hidden), (2, hidden, width)
    x, w1, w2 = ((rng.normal(size=shape) / 8).astype(dtype) for shape in shapes)
    ids, shares = np.tile(np.int32([1, 0]), (tokens, 1)), np.ones((tokens, 2), np.float32)
    for ops in each_isa:
        results = set()
        for threads in (1, 3, 16):
            set_threads(threads)
            ops.fused_experts(out := np.zeros_like(x), x, ids, shares, w1, w2, layout=layout)
            results.add(out.tobytes())
        assert len(results) == 1, ops.variant


@pytest.mark.parametrize(
    ("name", "value", "error", "cause"),
    [
        ("input_sf", np.ones(1, np.float32), ValueError, "input_sf is given"),
        ("swiglu_alpha", np.ones(1, np.float32), ValueError, r"swiglu_alpha has shape \[1\]"),
        ("swiglu_limit", np.ones(2, np.float16), TypeError, "swiglu_limit has dtype float16"),
        ("swiglu_limit", np.float32([7, np.nan]), ValueError, r"swiglu_limit\[1\] is not above 0"),
        ("swiglu_limit", np.float32([-7, 7]), ValueError, r"swiglu_limit\[0\] is not above 0"),
        ("output", np.ones((3, 9), np.float32), ValueError, r"output has shape \[3, 9\]"),
    ],
)
def test_xllms_experts_refuse(ops, name, value, error, cause):
    x, shares, fc1, fc2 = (np.ones(s, np.float32) for s in ((3, 8), (3, 1), (2, 8, 8), (2, 8, 4)))
    ids = np.zeros((3, 1), np.int32)
    with pytest.raises(error, match=cause):
        ops.cutlass_fused_moe(x, ids, shares, fc1, fc2, np.float32, [], **{name: value})
