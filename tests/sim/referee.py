"""What both simulators' Triton tests share: kernels held to the answers that numpy gives."""

import importlib
import importlib.util

import ml_dtypes
import numpy as np
import pytest

from kernelproof.sim import Uninitialised
from needs import need
from sim import tools

DTYPES = tools.DTYPES | {
    "fp8e4b8": ml_dtypes.float8_e4m3fnuz,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
}


def triton_fixture(kernels):
    """A fixture that imports that module of kernels, with a cache of its own."""

    @pytest.fixture(scope="module")
    def triton(tmp_path_factory):
        need(importlib.util.find_spec("triton"), "triton")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
            patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
            yield importlib.import_module(kernels)

    return triton


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(DTYPES[dtype])


def rounding(dtype):
    return float(ml_dtypes.finfo(DTYPES[dtype]).eps) / 2


def ran(launch, words):
    return any(words in site.instruction for site in launch.sites)


def _softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def checked_softmax(triton, chip, dtype, width, *options):
    x = normal(dtype, 7, width) * DTYPES[dtype](4)
    out = np.empty_like(x)
    types = f"*{dtype}:16 *{dtype}:16 i32" + ":16" * (width % 16 == 0)
    kernel = triton.compile_for(chip, triton.softmax, types, *options, BLOCK=1024)
    launch = kernel.launch(7, Uninitialised(out), x, width)
    expected = _softmax(x.astype(np.float64))
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=rounding(dtype) + 4e-6)
    return launch


def checked_matmul(triton, chip, dtype, total, depth, *options):
    # Small whole numbers make every sum exact, so a single misplaced element shows.
    m, n, k = 100, 144, 176
    random = np.random.default_rng(0)
    a, b = random.integers(-3, 4, (m, k)), random.integers(-3, 4, (k, n))
    c = np.empty((m, n), DTYPES[total])
    types = f"*{total}:16 *{dtype}:16 *{dtype}:16 i32 i32:16 i32:16"
    kernel = triton.compile_for(chip, triton.matmul, types, *options, TILE=64, DEPTH=depth)
    arrays = (x.astype(DTYPES[dtype]) for x in (a, b))
    launch = kernel.launch((2, 3), Uninitialised(c), *arrays, m, n, k)
    np.testing.assert_array_equal(c, a @ b)
    return launch


def checked_attention(triton, chip, dtype, dim, causal, *options):
    heads, length, scale = 2, 200, 2 * dim**-0.5
    q, k, v = (normal(dtype, heads, length, dim, seed=seed) for seed in range(3))
    out = np.empty_like(q)
    types, constants = f"*{dtype}:16 " * 4 + "i32 fp32", {"D": dim, "TILE": 64, "CAUSAL": causal}
    kernel = triton.compile_for(chip, triton.flash_attention, types, *options, **constants)
    launch = kernel.launch((4, heads), Uninitialised(out), q, k, v, length, scale)

    out, q, k, v = (array.astype(np.float64) for array in (out, q, k, v))
    seen = np.tri(q.shape[1], dtype=bool) | (not causal)
    weights = _softmax(np.where(seen, q @ k.transpose(0, 2, 1) * scale, -np.inf))
    # The weights are rounded to 16 bits, and then the result.
    bound = 2 * rounding(dtype) * (weights @ np.abs(v)) + 1e-5
    assert (np.abs(out - weights @ v) <= bound).all()
    return launch
