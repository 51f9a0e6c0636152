"""The kernels as a library: `ops.rms_norm(out, x, weight)`.

Each function is the one of that name in the staged xllm modules, from the build for its arguments'
device. A build is checked against its manifest when it is first used. docs/ops.md describes them.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from kernelproof.errors import BuildError
from kernelproof.prebuilt.choose import target_for_device
from kernelproof.prebuilt.find import BACKENDS, nothing_staged, staged_targets
from kernelproof.prebuilt.target import Target

_HOST = ("cpu", 0)
_BACKEND_OF_DLPACK_DEVICE = {2: "cuda", 13: "cuda", 10: "hip"}


def _device_of(array: Any) -> tuple[str, int]:
    if getattr(array, "is_cpu", False):  # torch's own answer takes twenty times as long
        return _HOST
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
    return kernel


def _staged_ops() -> set[str]:
    targets = [target for backend in BACKENDS for target in staged_targets(backend)]
    return {op for target in targets for op in target.manifest.ops}


def _dispatcher(op: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        array = args[0] if args else next(filter(_is_array, kwargs.values()), None)
        return _kernel(op, _device_of(array))(*args, **kwargs)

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


def __getattr__(name: str) -> Callable[..., Any]:
    if not name.startswith("_"):
        ops = _staged_ops()
        if not ops:
            raise nothing_staged("build", None)
        if name in ops:
            globals()[name] = _dispatcher(name)
            return globals()[name]  # type: ignore[no-any-return]
    raise AttributeError(f"module {__name__!r} has no op {name!r}")


def __dir__() -> list[str]:
    return sorted(_staged_ops())
