"""Other people's kernels. Each is imported when it is first asked for, and none is a dependency."""

import contextlib
import importlib
import importlib.util
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from kernelproof.bench.workload import Call, Peer, returning

NAMES = ("torch", "torch.compile", "vllm", "flashinfer")


def load_torch() -> None:
    """Before our modules: a process gets one runtime of a name, and torch needs its own release."""
    with contextlib.suppress(Exception):  # each peer then says what is wrong with it
        importlib.import_module("torch")


def eager(function: Callable[..., Any]) -> Peer:
    return lambda *args, **kwargs: partial(function, *args, **kwargs)


def compiled(function: Callable[..., Any]) -> Peer:
    def prepare(*args: Any, **kwargs: Any) -> Call:
        return partial(_compile(function), *args, **kwargs)

    return prepare


def anew(peer: Peer, *names: str) -> Peer:
    """For a peer that returns new tensors for these arguments, which the op changes in place."""
    return lambda *args, **kwargs: returning(
        peer(*args, **kwargs), lambda results: dict(zip(names, results, strict=True))
    )


def in_torch(function: Callable[..., Any]) -> dict[str, Peer]:
    return {"torch": eager(function), "torch.compile": compiled(function)}


@cache
def _compile(function: Callable[..., Any]) -> Any:
    import torch

    # Each shape and thread count gets code of its own, and never the eager fallback.
    torch._dynamo.config.cache_size_limit = 256
    return torch.compile(function, fullgraph=True, dynamic=False)


def vllm() -> Any:
    """`torch.ops._C`, with vLLM's kernels loaded."""
    import torch

    if importlib.util.find_spec("vllm") is None:
        raise ImportError("vllm is not installed")
    importlib.import_module("kernelproof.impls.foreign.vllm_ops")
    return torch.ops._C


def vllm_op(name: str, *args: Any) -> Call:
    if not hasattr(vllm(), name):
        raise NotImplementedError(f"this vllm has no {name}")
    return partial(getattr(vllm(), name).default, *args)


def flashinfer(tensor: Any) -> Any:
    if not tensor.is_cuda:
        raise NotImplementedError("it runs only on a GPU")
    return importlib.import_module("flashinfer")
