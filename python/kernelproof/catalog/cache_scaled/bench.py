"""Writes of a prompt to FP8 caches, at scattered slots."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, scaled


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    tokens = scaled(2048, scale)
    for op, row, elements in (
        ("reshape_and_cache_flash", (8, 128), 2 * 8 * 128),
        ("concat_and_cache_mla", (512, 64), 576),
    ):
        case = all_specs()[op].case("prefill", dtype, (tokens, *row))
        yield Workload(case, tokens * elements * (dtype.itemsize + 1), "copy", Goal(0.6))
