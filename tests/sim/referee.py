"""What both simulators' Triton tests share: their data, and the answers that numpy gives."""

import importlib
import importlib.util

import ml_dtypes
import numpy as np
import pytest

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


def assert_softmax(dtype, out, x):
    expected = _softmax(x.astype(np.float64))
    np.testing.assert_allclose(out.astype(np.float64), expected, rtol=rounding(dtype) + 4e-6)


def assert_attention(dtype, out, q, k, v, scale, causal):
    out, q, k, v = (array.astype(np.float64) for array in (out, q, k, v))
    seen = np.tri(q.shape[1], dtype=bool) | (not causal)
    weights = _softmax(np.where(seen, q @ k.transpose(0, 2, 1) * scale, -np.inf))
    # The weights are rounded to 16 bits, and then the result.
    bound = 2 * rounding(dtype) * (weights @ np.abs(v)) + 1e-5
    assert (np.abs(out - weights @ v) <= bound).all()
