"""Whose kernel serves each op: someone else's where they have one, and else ours."""

import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from kernelproof.catalog import peers_in, signatures
from kernelproof.errors import UsageError
from kernelproof.files import import_file, module_name
from kernelproof.impls.foreign.subjects import LIBRARIES, ModuleFolder
from kernelproof.prebuilt.choose import target_for_device
from kernelproof.specs.peers import load_library
from kernelproof.specs.signature import Kernel
from kernelproof.torch.tensors import dtype_of


@dataclass(frozen=True)
class Theirs:
    name: str = ""
    functions: Mapping[str, Kernel] = field(default_factory=dict)


def ours_on(device: Any) -> Collection[str]:
    """The ops of the staged build. A missing or damaged one is an error."""
    if device.type not in ("cpu", "cuda"):
        return ()
    backend = "hip" if device.type == "cuda" and torch.version.hip else device.type
    return target_for_device(backend, device.index or 0).check().manifest.ops.keys()


def _library(name: str) -> Mapping[str, Any]:
    try:
        place, _ = load_library(name)
    except ImportError as error:
        raise UsageError(f"impl: cannot load {name}: {error}") from error
    return {**peers_in(name), "DEVICE": None if name == "torch" else place}


def _names_in(impl: Any) -> tuple[str, Mapping[str, Any]]:
    if isinstance(impl, ModuleType):
        return Path(getattr(impl, "__file__", None) or impl.__name__).name, vars(impl)
    if isinstance(impl, Mapping):
        for name, value in impl.items():
            if name not in (*signatures(), "DEVICE", "ARRAYS"):
                close = get_close_matches(str(name), signatures(), 1)
                raise UsageError(
                    f"impl: {name!r} is no op{f'. Is it {close[0]}?' if close else ''}"
                )
            if name in signatures() and not callable(value):
                raise UsageError(f"impl: {name} is a {type(value).__name__}, expected a function")
        return "impl", impl
    if not isinstance(impl, str | os.PathLike):
        raise TypeError(f"impl is a {type(impl).__name__}, expected a path, a module or a mapping")
    if isinstance(impl, str) and impl in LIBRARIES:
        return impl, _library(impl)
    path = Path(impl).expanduser()
    if path.is_dir():
        return path.resolve().name, ModuleFolder(path).open(0).functions
    if path.suffix != ".py" or not path.is_file():
        raise UsageError(
            f"impl: {path} is no .py file, no folder of xllm_*.so, and none of "
            + ", ".join(LIBRARIES)
        )
    sys.modules.pop(module_name(path.absolute()), None)  # it may have been mended since
    return path.name, vars(import_file(path))


def theirs_in(impl: Any, devices: Collection[Any]) -> Theirs:
    name, names = _names_in(impl)
    functions = {op: names[op] for op in signatures() if callable(names.get(op))}
    if not functions:
        raise UsageError(f"{name} defines none of the ops")
    arrays = names.get("ARRAYS", "torch")
    if arrays not in ("torch", "numpy"):
        raise UsageError(f"ARRAYS is {arrays!r}, expected 'torch' or 'numpy'")
    place = "cpu" if arrays == "numpy" else names.get("DEVICE")
    for device in devices if place else ():
        if device.type != torch.device(place).type:
            raise UsageError(f"{name} is for the device {place}, and the model is on {device}")
    if arrays == "numpy":
        functions = {op: partial(_on_numpy, kernel) for op, kernel in functions.items()}
    return Theirs(name, functions)


def _as_array(tensor: Any) -> Any:
    dtype = dtype_of(tensor)
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(dtype.numpy)
    return tensor.detach().numpy()


def _as_tensor(array: Any) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _on_numpy(kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    args, kwargs = tree_map_only(torch.Tensor, _as_array, (args, kwargs))
    return tree_map_only(np.ndarray, _as_tensor, kernel(*args, **kwargs))
