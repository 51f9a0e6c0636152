"""The gates of 32 heads."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Workload, on_rows


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    spec, token_bytes = all_specs()["fused_gdn_gating"], 32 * (3 * dtype.itemsize + 4)
    yield from on_rows(spec, dtype, scale, (32,), token_bytes, "a b", 0)
