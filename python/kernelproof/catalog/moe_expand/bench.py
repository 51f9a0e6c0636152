"""Each token of 2048 elements, to its 8 experts."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, scaled


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    tokens = scaled(1024, scale)
    case = all_specs()["moe_expand_input"].case("prefill", dtype, (tokens, 2048), topk=8)
    yield Workload(case, 2 * tokens * 8 * 2048 * dtype.itemsize, "copy", Goal(0.6))
