"""The merge of 32 heads of size 128."""

from collections.abc import Iterator

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs.workload import Workload, on_rows


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    arrays = "output shared_o shared_lse unshared_o unshared_lse"
    token_bytes = 32 * (3 * 128 * dtype.itemsize + 8)
    yield from on_rows(all_specs()["lse_combine"], dtype, scale, (32, 128), token_bytes, arrays)
