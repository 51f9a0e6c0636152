"""Rotation of 32 query and 8 key heads of size 128."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, on_rows, scaled


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    token_bytes = 2 * 40 * 128 * dtype.itemsize
    fused = all_specs()["fused_qk_norm_rope"]
    yield from on_rows(fused, dtype, scale, (32, 128), token_bytes, "qkv position_ids", kv_heads=8)
    tokens = scaled(1024, scale)
    case = all_specs()["mrope"].case("prefill", dtype, (tokens, 32, 128), kv_heads=8)
    yield Workload(case, tokens * (token_bytes + 3 * 128 * dtype.itemsize), "copy", Goal(0.6))
