"""The ops. Each folder here is the whole record of one, or of several that share a kernel.

| File | What it holds |
|---|---|
| `__init__.py` | Each public function is an op's signature: see specs/signature.py. |
| `spec.py` | Its `Spec`: reference, cases, axes and mutants. |
| `peers.py` | The op in other libraries, as `torch_<op>`, `vllm_<op>` and `ixformer_<op>`. |
| `bench.py` | `workloads(dtype, scale)`, where `scale` multiplies the large sizes. |
| `ptx_mutants.py` | `RULES`: bugs to plant in its CUDA kernels. See specs/ptx_rule.py. |

Each is imported when it is first asked for.
"""

import importlib
import importlib.util
import inspect
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from kernelproof.specs.signature import Kernel, checked

if TYPE_CHECKING:
    from kernelproof.numerics.formats import DType
    from kernelproof.specs.spec import Spec
    from kernelproof.specs.workload import Workload


def in_each_folder(file: str = "") -> Iterator[Mapping[str, Any]]:
    for folder in pkgutil.iter_modules(__path__):
        name = f"{__name__}.{folder.name}.{file}".rstrip(".")
        if folder.ispkg and importlib.util.find_spec(name):
            yield vars(importlib.import_module(name))


@cache
def signatures() -> dict[str, Kernel]:
    return {
        op: checked(value)
        for names in in_each_folder()
        for op, value in names.items()
        if inspect.isfunction(value) and value.__module__ == names["__name__"] and op[0] != "_"
    }


@cache
def all_specs() -> dict[str, "Spec"]:
    from kernelproof.specs.spec import specs_among

    return {spec.op: spec for names in in_each_folder("spec") for spec in specs_among(names)}


def peers_in(library: str) -> dict[str, Kernel]:
    """By op. They take its arguments, as torch tensors."""
    found = {name: value for names in in_each_folder("peers") for name, value in names.items()}
    return {op: found[name] for op in signatures() if (name := f"{library}_{op}") in found}


def all_workloads(dtypes: Sequence["DType"], scale: float) -> list["Workload"]:
    by_name = {
        workload.case.name: workload  # an op on integers is the same for every dtype
        for names in in_each_folder("bench")
        for dtype in dtypes
        for workload in names["workloads"](dtype, scale)
    }
    return list(by_name.values())
