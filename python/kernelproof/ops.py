"""The kernels as a library: `ops.rms_norm(out, x, weight)`.

Each function is the one of that name in the staged xllm modules, from the build for its arguments'
device. A build is checked against its manifest when it is first used. docs/ops.md describes them.
"""

import sys
import threading
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kernelproof.catalog import signatures
from kernelproof.prebuilt.choose import target_for_device
from kernelproof.prebuilt.target import Target
from kernelproof.specs.signature import In, Kernel, Out, without_annotations

if TYPE_CHECKING:
    from kernelproof.catalog.stubs import *  # noqa: F403

_HOST = ("cpu", 0)
_REGISTERING = threading.Lock()
_BACKEND_OF_DLPACK_DEVICE = {2: "cuda", 13: "cuda", 10: "hip", 12: "npu"}


def _device_of(array: Any) -> tuple[str, int]:
    if getattr(array, "is_npu", False):  # torch_npu's tensors cannot say so through DLPack
        return "npu", array.device.index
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
def _kernel(op: str, device: tuple[str, int]) -> Kernel:
    target = _target(*device)
    if op not in target.manifest.ops:
        raise NotImplementedError(f"{target.path} has no {op}")
    kernel: Kernel = getattr(_module(*device, target.manifest.ops[op]), op)
    adapt = vars(signatures()[op]).get("adapt")
    return adapt(kernel) if adapt else kernel


def _on_its_device(op: str) -> Kernel:
    """That of its first array."""
    parameters = enumerate(signatures()[op].__annotations__.items())
    place, name = next((place, name) for place, (name, kind) in parameters if kind in (In, Out))

    def call(*args: Any, **kwargs: Any) -> Any:
        array = args[place] if place < len(args) else kwargs.get(name)
        # torch's own answer through DLPack takes twenty times as long.
        device = _HOST if getattr(array, "is_cpu", False) else _device_of(array)
        return _kernel(op, device)(*args, **kwargs)

    return call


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


def _is_watched(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """By torch.compile, export, make_fx, jit.trace, a torch.func transform or a dispatch mode,
    which must get the call as an operator."""
    compiler = sys.modules.get("torch.compiler")
    if compiler is None:
        return False
    if hasattr(compiler, "is_dynamo_compiling") and compiler.is_dynamo_compiling():
        return True  # and Dynamo need not read the rest
    torch = sys.modules["torch"]
    core = torch._C
    if not (
        core._len_torch_dispatch_stack()
        or core._is_tracing()
        or core._are_functorch_transforms_active()
        or (core._is_torch_function_mode_enabled() and _traces_before_dispatch(core))
    ):
        return False
    return any(isinstance(value, torch.Tensor) for value in (*args, *kwargs.values()))


def _traces_before_dispatch(core: Any) -> bool:
    key = getattr(core.DispatchKey, "PreDispatch", None)
    return key is not None and bool(core._dispatch_tls_is_dispatch_key_included(key))


def _function(op: str, signature: Kernel) -> Kernel:
    direct = _on_its_device(op)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not _is_watched(args, kwargs):
            return direct(*args, **kwargs)
        register_with_torch()
        from kernelproof.torch.operators import traced

        return traced(op, *args, **kwargs)

    call.__name__, call.__qualname__, call.__doc__ = op, op, signature.__doc__
    vars(call)["__signature__"] = without_annotations(signature)
    return call


globals().update({op: _function(op, signature) for op, signature in signatures().items()})

if not TYPE_CHECKING:
    __all__ = [*signatures(), "register_with_torch"]

    def __getattr__(name: str) -> Any:
        raise AttributeError(f"module {__name__!r} has no op {name!r}")

    def __dir__() -> list[str]:
        return __all__


if hasattr(sys.modules.get("torch"), "library"):
    register_with_torch()
