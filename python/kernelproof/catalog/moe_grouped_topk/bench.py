"""DeepSeek-V3's router: 8 of 256 experts, from 4 of 8 groups."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Workload, on_rows


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    spec, token_bytes = all_specs()["grouped_topk"], 256 * dtype.itemsize + 8 * 8
    yield from on_rows(spec, dtype, scale, (8, 32), token_bytes, "scores", 0, kept=4, topk=8)
