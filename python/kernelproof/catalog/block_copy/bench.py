"""Copies of blocks of Llama 3 8B's cache. No peer takes its layers by address."""

import math
from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, scaled

LAYERS, BLOCK_ELEMENTS = 32, 16 * 8 * 128


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for label, blocks, goal in (("one-block", 1, 0), ("many-blocks", scaled(12, scale), 0.9)):
        shape = (LAYERS, blocks, BLOCK_ELEMENTS)
        case = all_specs()["block_copy"].case(label, dtype, shape, counts=[1] * blocks)
        yield Workload(case, 4 * math.prod(shape) * dtype.itemsize, "copy", Goal(goal))
