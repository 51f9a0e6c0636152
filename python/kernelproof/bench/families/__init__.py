"""Every module here has `workloads(dtype, scale)`, where `scale` multiplies the large sizes."""

import importlib
import pkgutil
from collections.abc import Sequence

from kernelproof.bench.workload import Workload
from kernelproof.numerics.formats import DType


def all_workloads(dtypes: Sequence[DType], scale: float) -> list[Workload]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_"]
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    by_name = {
        workload.case.name: workload  # an op on integers is the same for every dtype
        for module in modules
        for dtype in dtypes
        for workload in module.workloads(dtype, scale)
    }
    return list(by_name.values())
