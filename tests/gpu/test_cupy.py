"""Results, scratch and the stream come from CuPy. It is a stand-in for CuPy, on the simulator."""

import sys

import numpy as np
import pytest

from gpu import cupy_standin as cupy
from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import BF16, FP32, INT32


def route_and_attend(k, setting):
    sys.modules["cupy"] = cupy
    cupy.gpus[0] = k.gpu
    k.gpu = k.gpu.within(setting)
    cupy.gpus[k.gpu.index] = k.gpu

    def array(dtype, values):
        return cupy.ndarray(k.array(dtype, np.array(values)))

    _, ids = k.call("moe_fused_topk", array(FP32, [[0, 2, 1]]), 2)
    *_, sizes = k.call("moe_compute_index", array(INT32, np.arange(9000) % 3), 3)
    mixed = k.call("moe_combine_result", array(BF16, [[1], [2]]), array(FP32, [[3, 4]]), 1, 2)
    out, keys = array(FP32, np.zeros((1, 1, 1, 8))), array(FP32, np.full((1, 1024, 1, 8), 2))
    launches = k.launches("attention", out, array(FP32, np.zeros(out.shape)), keys, keys)
    assert len(launches) == 2  # so the splits had scratch
    assert cupy.entered == [0]
    results = [each.held for each in (ids, sizes, mixed, out)]
    return [each.element.decode(k.bits(each)).ravel().tolist() for each in results]


# A launch on any other stream would break the capture of a graph.
@pytest.mark.parametrize("setting", ["graph", "second-device"])
@pytest.mark.parametrize("target", gpu_targets())
def test_ops_that_allocate(target, setting):
    assert simulate(target, route_and_attend, setting) == [[1, 2], [3000] * 3, [11], [2] * 8]
