"""The gates on rows of 4096."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Workload, on_rows


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for op, arrays in (("attention_gate", "out input gate"), ("swigluoai_and_mul", "out input")):
        yield from on_rows(
            all_specs()[op], dtype, scale, (4096,), 3 * 4096 * dtype.itemsize, arrays
        )
