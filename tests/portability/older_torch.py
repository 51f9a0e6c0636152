"""Calls the kernels with a stand-in for torch 2.1, which has no exchange API.

As there, a tensor derives from `torch._C._TensorBase`, a parameter refuses `__dlpack__`, and
`to_dlpack` gives a capsule from before DLPack 1.0: here the one that numpy 1.x makes.
"""

import sys
from types import SimpleNamespace

import numpy as np

from kernelproof import ops


class Parameter(type("torch._C._TensorBase", (), {})):
    def __init__(self, array):
        self.array, self.dtype = array, array.dtype

    def __dlpack__(self, stream=None):
        raise RuntimeError("Can't export tensors that require gradient, use tensor.detach()")

    def new_empty(self, *size, dtype):
        return Parameter(np.empty(size[0] if isinstance(size[0], tuple) else size, dtype))


sys.modules["torch"] = SimpleNamespace(float32=np.float32, int32=np.int32)
sys.modules["torch.utils.dlpack"] = SimpleNamespace(to_dlpack=lambda t: t.array.__dlpack__())

random = np.random.default_rng(0)
x, weight = random.normal(size=(5, 80)).astype(np.float16)[:, 3:70], np.ones(67, np.float16)
out, expected = np.empty_like(x), np.empty_like(x)
ops.rms_norm(Parameter(out), Parameter(x), Parameter(weight))
ops.rms_norm(expected, x, weight)
np.testing.assert_array_equal(out, expected)

weights, ids = ops.moe_fused_topk(Parameter(np.array([[0, 2, 1, 2]], np.float32)), 2)
assert (weights.array.tolist(), ids.array.tolist()) == ([[0.5, 0.5]], [[1, 3]])
