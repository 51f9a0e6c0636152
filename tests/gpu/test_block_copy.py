"""The form of block_copy that takes the caches."""

from dataclasses import replace

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import FP32, INT32

pytestmark = pytest.mark.parametrize("target", gpu_targets())

# Only 3→1 and 0→2 are within the 4 blocks.
INDICES = [3, 4, 0, 2**31 - 1], [1, 4, 0, 2, -1, 2**31 - 1, 3], [2, 3, 6, 7]


def copy_in_a_graph(k, before, width):
    k.gpu = k.gpu.within("graph")
    whole = [[k.array(FP32, cache) for cache in kind] for kind in before]
    keys, values = ([replace(c, shape=(4, 2, width)) for c in kind] for kind in whole)
    launches = k.launches("block_copy", keys, tuple(values), *(k.array(INT32, i) for i in INDICES))
    return FP32.decode(np.array([[k.bits(c) for c in kind] for kind in whole])), launches


@pytest.mark.parametrize(
    ("layers", "stored", "width", "launches"),
    [(128, 8, 8, 1), (129, 8, 8, 2), (3, 9, 8, 1), (3, 8, 5, 1)],
)
def test_blocks_past_the_end_are_skipped(target, layers, stored, width, launches):
    shape = (2, layers, 5, 2, stored)  # a fifth block lies past each cache's end
    before = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    due = before.copy()
    due[:, :, [1, 2], :, :width] = before[:, :, [3, 0], :, :width]
    found, launched = simulate(target, copy_in_a_graph, before, width)
    np.testing.assert_array_equal(found, due)
    assert len(launched) == launches
    assert (launched[0].resources().stack_bytes, launched[0].resources().spill_stores) == (0, 0)
