"""Whether torch is watching a call, and so must get it as an operator. This imports no torch."""

import sys
from typing import Any


def is_watched(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """By torch.compile, export, make_fx, jit.trace, a torch.func transform or a dispatch mode."""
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
