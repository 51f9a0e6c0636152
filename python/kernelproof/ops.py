"""The kernels as a library: `ops.rms_norm(out, x, weight)`.

Each function is the one of that name in the staged xllm modules, from the build for its arguments'
device. A build is checked against its manifest when it is first used. docs/ops.md describes them.
"""

import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from kernelproof import xllm_forms
from kernelproof.errors import BuildError
from kernelproof.prebuilt.choose import target_for_device
from kernelproof.prebuilt.find import BACKENDS, nothing_staged, staged_targets
from kernelproof.prebuilt.target import Target
from kernelproof.torch.tracing import is_watched

_HOST = ("cpu", 0)
_REGISTERING = threading.Lock()
_BACKEND_OF_DLPACK_DEVICE = {2: "cuda", 13: "cuda", 10: "hip"}


def _device_of(array: Any) -> tuple[str, int]:
    try:
        kind, index = array.__dlpack_device__()
    except Exception:  # the kernel says what is wrong with it, and names the argument
        return _HOST
    return (_BACKEND_OF_DLPACK_DEVICE[kind], index) if kind in _BACKEND_OF_DLPACK_DEVICE else _HOST


@cache
def _target(backend: str, index: int) -> Target:
    return target_for_device(backend, index).check()


@cache
def _module(backend: str, index: int, file_name: str) -> ModuleType:
    return _target(backend, index).load(file_name)


@cache
def _kernel(op: str, device: tuple[str, int]) -> Callable[..., Any]:
    target = _target(*device)
    if op not in target.manifest.ops:
        raise NotImplementedError(f"{target.path} has no {op}")
    kernel: Callable[..., Any] = getattr(_module(*device, target.manifest.ops[op]), op)
    return xllm_forms.without_default_head_size(kernel) if op == "rotary_embedding" else kernel


def _staged_ops() -> set[str]:
    targets = [target for backend in BACKENDS for target in staged_targets(backend)]
    return {op for target in targets for op in target.manifest.ops}


def _kernel_for(op: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
    array = args[0] if args else next(filter(_is_array, kwargs.values()), None)
    if op == "block_copy":  # which starts with lists, and ends with an array
        array = kwargs.get("cum_sum", args[-1] if args else None)
    if getattr(array, "is_cpu", False):  # torch's own answer takes twenty times as long
        return _kernel(op, _HOST)
    return _kernel(op, _device_of(array))


def _on_its_device(op: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: _kernel_for(op, args, kwargs)(*args, **kwargs)


@cache
def _register() -> None:
    from kernelproof.torch import operators

    operators.register(_on_its_device)


def register_with_torch() -> None:
    """Defines `torch.ops.kernelproof.*`. Importing this module after torch does so too."""
    with _REGISTERING:
        _register()


# torch.compile then runs it while tracing, as after `torch.compiler.assume_constant_result`.
register_with_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _dispatcher(op: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if op == "block_copy":
            xllm_forms.refuse_addresses(args, kwargs)
        if is_watched(args, kwargs):
            register_with_torch()
            from kernelproof.torch.operators import traced

            return traced(op, *args, **kwargs)
        return _kernel_for(op, args, kwargs)(*args, **kwargs)

    call.__name__ = call.__qualname__ = op
    try:
        kernel = _kernel(op, _HOST)
    except (BuildError, NotImplementedError):  # only a GPU build is staged, or the call will say
        return call
    call.__doc__ = kernel.__doc__
    call.__signature__ = inspect.signature(kernel)  # type: ignore[attr-defined]
    return call


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__")


def __getattr__(name: str) -> Any:
    if name == "__all__":  # else `import *` would give only the ops that were used before it
        return __dir__()
    if not name.startswith("_"):
        ops = _staged_ops()
        if not ops:
            raise nothing_staged("build", None)
        if hasattr(sys.modules.get("torch"), "library"):
            register_with_torch()
        if name in ops:
            globals()[name] = _dispatcher(name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no op {name!r}")


def __dir__() -> list[str]:
    return sorted({*_staged_ops(), "register_with_torch"})


if hasattr(sys.modules.get("torch"), "library"):
    register_with_torch()
