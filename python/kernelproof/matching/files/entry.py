"""Finds the kernel in a Python file."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from kernelproof.errors import UsageError

_USUAL = ("kernel", "run", "forward", "solution", "custom_kernel", "kernel_function")


def kernel_among(names: Mapping[str, Any], path: Path, op: str) -> Any:
    """By a usual name, by the op's, or as the only public function that no other one calls."""
    if names.get("ARRAYS", "torch") != "torch":
        raise UsageError(f"{path.name} sets ARRAYS, but with --reference a kernel takes tensors")
    callables = {name: value for name, value in names.items() if _is_launcher(value)}
    for name in (_USUAL[0], op, *_USUAL[1:]):
        if name in callables:
            return callables[name]

    own = {
        name: value
        for name, value in callables.items()
        if isinstance(value, torch.nn.Module)
        or getattr(value, "__module__", None) == names["__name__"]
    }
    helpers = {name for value in own.values() for name in _names_used_by(value)}
    public = [n for n in own if n not in (*helpers, "reference", "inputs") and n[0] != "_"]
    if len(public) == 1:
        return own[public[0]]
    hint = "It must take the reference's arguments, and return what that does."
    if public:
        hint = f"It has {', '.join(public)}. Say which it is, as in `kernel = {public[0]}`."
    raise UsageError(f"{path.name} defines no function `kernel`. {hint}")


def _is_launcher(value: Any) -> bool:
    """A Triton kernel is often called `kernel`, and needs a grid."""
    is_tritons = type(value).__module__.startswith("triton.")
    return callable(value) and not inspect.isclass(value) and not is_tritons


def _names_used_by(function: Any) -> tuple[str, ...]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return tuple(name for name in code.co_names if name != code.co_name) if code else ()
