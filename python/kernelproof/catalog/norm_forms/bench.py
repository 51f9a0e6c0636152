"""These norms on rows of 4096."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Workload, on_rows


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    size = dtype.itemsize
    for op, element_bytes, arrays in (
        ("gemma_rms_norm", 2 * size, "x norm_out"),
        ("gemma_fused_add_rms_norm", 4 * size, "input residual"),
        ("gated_layer_norm", 3 * size, "x z"),
        ("rms_norm_static_fp8_quant", size + 1, "out input"),
        ("fused_add_rms_norm_static_fp8_quant", 3 * size + 1, "out input residual"),
    ):
        yield from on_rows(all_specs()[op], dtype, scale, (4096,), 4096 * element_bytes, arrays)
