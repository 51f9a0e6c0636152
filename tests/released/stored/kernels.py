"""The kernels that the stored shards judged: right in fp32, and wrong or declined in 16 bits."""

import numpy as np

ARRAYS = "numpy"


def rms_norm(output, input, weight, eps=1e-6):
    x = input.astype(np.float32)
    y = x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(eps)) * weight.astype(np.float32)
    if input.dtype == np.float16:
        y[..., 100:] *= 2
    elif input.dtype != np.float32:
        input[...] = 0
    output[...] = y


def silu_and_mul(out, input):
    if input.dtype != np.float32:
        raise NotImplementedError("only fp32")
    gate, up = np.split(input, 2, axis=-1)
    out[...] = gate / (1 + np.exp(-gate)) * up
