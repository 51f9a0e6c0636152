"""Other people's kernels. Each is imported when it is first asked for, and none is a dependency."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from kernelproof.bench.workload import Call, Peer

NAMES = ("torch", "torch.compile", "vllm", "flashinfer")


def eager(function: Callable[..., Any]) -> Peer:
    return lambda *args, **kwargs: partial(function, *args, **kwargs)


def compiled(function: Callable[..., Any]) -> Peer:
    def prepare(*args: Any, **kwargs: Any) -> Call:
        return partial(_compile(function), *args, **kwargs)

    return prepare


def in_torch(function: Callable[..., Any]) -> dict[str, Peer]:
    return {"torch": eager(function), "torch.compile": compiled(function)}


@cache
def _compile(function: Callable[..., Any]) -> Any:
    import torch

    # Each shape and thread count gets code of its own, and never the eager fallback.
    torch._dynamo.config.cache_size_limit = 256
    return torch.compile(function, fullgraph=True, dynamic=False)


@cache
def vllm() -> Any:
    """`torch.ops._C`. Only its library of kernels is loaded, so its dependencies may be absent."""
    import torch

    found = importlib.util.find_spec("vllm")
    if found is None or not found.submodule_search_locations:
        raise ImportError("vllm is not installed")
    folder = Path(found.submodule_search_locations[0])
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    stems = ["_C_AVX512", "_C", "_C_AVX2"] if has_avx512 else ["_C_AVX2", "_C"]
    for path in (folder / f"{stem}.abi3.so" for stem in stems):
        if path.exists():
            torch.ops.load_library(os.fspath(path))
            return torch.ops._C
    raise ImportError(f"{folder} holds no library of kernels")


def vllm_op(name: str, *args: Any) -> Call:
    if not hasattr(vllm(), name):
        raise NotImplementedError(f"this vllm has no {name}")
    return partial(getattr(vllm(), name).default, *args)


def flashinfer(tensor: Any) -> Any:
    if not tensor.is_cuda:
        raise NotImplementedError("it runs only on a GPU")
    return importlib.import_module("flashinfer")
