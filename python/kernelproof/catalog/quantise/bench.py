"""Quantisation of rows of 4096."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Goal, Workload, on_rows, scaled


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    specs, row_bytes = all_specs(), 4096 * (dtype.itemsize + 1)
    for op, row, scales, arrays in (
        ("static_scaled_fp8_quant", 4096, 0, "out input"),
        ("dynamic_per_token_scaled_fp8_quant", 4096, 1, "out input scale"),
        ("per_token_group_quant_fp8", 32, 32, "x"),
    ):
        yield from on_rows(specs[op], dtype, scale, (row,), row_bytes + 4 * scales, arrays, 0.8)
    tokens = scaled(1024, scale)  # it reads the tensor twice
    case = specs["fp8_scaled_quantize"].case("prefill", dtype, (tokens, 4096), into=True)
    yield Workload(case, tokens * (row_bytes + 4096 * dtype.itemsize), "copy", Goal(0.8))
