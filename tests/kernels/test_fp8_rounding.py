"""The rounding to FP8, bit for bit beside ml_dtypes', in every instruction set."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

HALVES = np.arange(1 << 16, dtype=np.uint32)
LOW_HALVES = 0, 1, 0x8000, 0xFC6C, 0xFFFF  # on a tie, beside one, and in a NaN's payload
EVERY = {
    "fp32": (HALVES << 16 | np.uint32(LOW_HALVES)[:, None]).view(np.float32),
    "bf16": HALVES.astype(np.uint16).view(bfloat16)[None],
    "fp16": HALVES.astype(np.uint16).view(np.float16)[None],
}


@pytest.mark.parametrize("scale", [1, -0.125])
@pytest.mark.parametrize("dtype", EVERY)
def test_every_value(each_isa, dtype, scale):
    x = EVERY[dtype][:, :-3]  # the last block is partial
    with np.errstate(all="ignore"):
        due = (x.astype(np.float32) / np.float32(scale)).clip(-448, 448).astype(float8_e4m3fn)
    for ops in each_isa:
        out = np.zeros(x.shape, float8_e4m3fn)
        ops.static_scaled_fp8_quant(out, x, np.float32([scale]))
        same = (out.view(np.uint8) == due.view(np.uint8)) | (np.isnan(out) & np.isnan(due))
        assert same.all(), (ops.variant, x[~same][:5])


def test_keys_and_values_of_two_types(each_isa):
    x = np.linspace(-4, 4, 72).astype(float8_e4m3fn).reshape(1, 1, 72)
    sources, one = (x.astype(bfloat16), x.astype(np.float32)), np.ones(1, np.float32)
    for ops in each_isa:
        caches = np.zeros((2, 1, 1, 1, 72), float8_e4m3fn)
        ops.reshape_and_cache_flash(*sources, *caches, np.zeros(1, np.int64), "fp8", one, one)
        assert (caches == x).all()
