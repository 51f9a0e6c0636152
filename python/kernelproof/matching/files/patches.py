"""Catches a kernel that replaces a part of torch, and so changes the reference too."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch

from kernelproof.files import is_installed
from kernelproof.row import NoAnswerError, Status

_PACKAGE = f"{Path(__file__).parents[2]}/"
_OWNERS: dict[str, Any] = {
    "torch": torch,
    "torch.Tensor": torch.Tensor,
    "torch.linalg": torch.linalg,
    "torch.special": torch.special,
    "torch.nn": torch.nn,
    "torch.nn.functional": torch.nn.functional,
    **{f"torch.nn.{n}": kind for n, kind in vars(torch.nn).items() if isinstance(kind, type)},
}


@contextmanager
def torch_unchanged(homes: Collection[Path]) -> Iterator[None]:
    """Puts back what the block replaced. `homes` are the folders of the kernel's own code."""
    before, replaced = {title: dict(vars(owner)) for title, owner in _OWNERS.items()}, []
    try:
        yield
    finally:
        for title, owner in _OWNERS.items():
            had = before[title]
            for name, new in list(vars(owner).items()):
                old = had.get(name)
                if new is old:
                    continue
                is_inherited = any(hasattr(base, name) for base in getattr(owner, "__bases__", ()))
                if (callable(old) or is_inherited) and _is_kernels(new, homes):
                    setattr(owner, name, old) if name in had else delattr(owner, name)
                    replaced.append(f"{title}.{name}")
    if replaced:
        raise NoAnswerError(Status.FAULT, f"it replaced {replaced[0]}, which the reference may use")


def _is_kernels(value: Any, homes: Collection[Path]) -> bool:
    """torch.compile and other libraries wrap parts of torch too, and keep their meaning."""
    if isinstance(value, type):
        value = getattr(value, "forward", None)
    if isinstance(value, FunctionType):
        file = value.__code__.co_filename
        is_at_home = any(Path(file).is_relative_to(home) for home in homes)
        return is_at_home and not is_installed(file) and not file.startswith(_PACKAGE)
    return isinstance(value, BuiltinFunctionType)
