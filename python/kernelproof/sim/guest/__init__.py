"""What runs inside each Python process on the simulator, to fit other libraries to it.

The simulator loads this folder by its path, as `_kernelproof_guest`, into interpreters that may
have no kernelproof. So it imports only itself, the standard library and the library in question.
"""

import importlib
import sys

from .imports import after_import

_ADAPTERS = {
    "torch": "pytorch",
    "torch._inductor.compile_fx": "compilers:fit_inductor",
    "torch.utils.cpp_extension": "extensions",
    "triton": "compilers:fit_triton",
    "cuda.pathfinder": "compilers:fit_pathfinder",
    "cupy": "compilers:fit_cupy",
    "numba.cuda.decorators": "compilers:fit_numba",
    "cuda.bindings._internal.runtime": "bindings",
    "cuda.bindings._internal.runtime_ptds": "bindings",
    "cuda.bindings._bindings.cyruntime": "bindings",
    "cuda.bindings._bindings.cyruntime_ptds": "bindings",
    "cuda.bindings.driver": "origin",
}


def _fit(module: object, adapter: str) -> None:
    name, _, function = adapter.partition(":")
    getattr(importlib.import_module(f"{__name__}.{name}"), function or "fit")(module)


def start() -> None:
    """Costs a process that imports none of these libraries next to nothing."""
    if sys.version_info < (3, 10):  # noqa: UP036  a tool that the program starts may be older
        return
    for library, adapter in _ADAPTERS.items():
        after_import(library, lambda module, adapter=adapter: _fit(module, adapter))  # type: ignore[misc]
