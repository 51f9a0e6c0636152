"""Qwen3.5's convolution, of 8192 channels."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, scaled


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs, tokens, row_bytes = all_specs(), scaled(512, scale), 8192 * dtype.itemsize
    case = specs["causal_conv1d_fn"].case("prefill", dtype, (tokens, 8192), lengths="one")
    yield Workload(case, (2 * tokens + 10) * row_bytes, "copy", Goal(0.5))
    case = specs["causal_conv1d_update"].case("decode", dtype, (1, 8192), lengths="one")
    yield Workload(case, 12 * row_bytes, cold=False)
