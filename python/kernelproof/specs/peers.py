"""Other people's kernels. Each is imported when it is first asked for, and none is a dependency."""

import importlib
import importlib.metadata
import importlib.util
from functools import cache, partial
from pathlib import Path
from typing import Any

from kernelproof.specs.signature import Kernel
from kernelproof.specs.workload import Call, Peer, returning

NAMES = ("torch", "torch.compile", "vllm", "llama.cpp", "transformers", "flashinfer")


def torch_device() -> str:
    """The accelerator that torch can use, or else the CPU."""
    import torch

    if torch.cuda.is_available():
        return "cuda"
    if importlib.util.find_spec("torch_npu"):
        importlib.import_module("torch_npu")  # which adds torch.npu
        if vars(torch)["npu"].is_available():
            return "npu"
    return "cpu"


def load_library(name: str) -> tuple[str, str]:
    """The torch device that it is for, and its version."""
    if name == "vllm":
        wheels = sorted(set(importlib.metadata.packages_distributions().get(name, [])))
        return load_vllm(), ", ".join(f"{it} {importlib.metadata.version(it)}" for it in wheels)
    if name == "ixformer":
        ixformer()
    version = getattr(importlib.import_module(name), "__version__", "")
    return torch_device(), str(version)


def eager(function: Kernel) -> Peer:
    return lambda *args, **kwargs: partial(function, *args, **kwargs)


def compiled(function: Kernel) -> Peer:
    return lambda *args, **kwargs: partial(_compile(function), *args, **kwargs)


def anew(peer: Peer, *names: str) -> Peer:
    """For a peer that returns new tensors for these arguments, which the op writes."""
    return lambda *args, **kwargs: returning(
        peer(*args, **kwargs), lambda results: dict(zip(names, results, strict=True))
    )


def in_torch(function: Kernel, *returned: str) -> dict[str, Peer]:
    """`returned` are as for `anew`."""
    both = {"torch": eager(function), "torch.compile": compiled(function)}
    return {name: anew(peer, *returned) if returned else peer for name, peer in both.items()}


@cache
def _compile(function: Kernel) -> Any:
    import torch

    # Each shape and thread count gets code of its own, and never the eager fallback.
    torch._dynamo.config.cache_size_limit = 256
    return torch.compile(function, fullgraph=True, dynamic=False)


@cache
def load_vllm() -> str:
    """Registers `torch.ops._C`, and gives the device that it is for.

    Only the compiled library is loaded, so vLLM's own needs may be missing.
    """
    import torch

    if not (found := importlib.util.find_spec("vllm")):
        raise ImportError("vllm is not installed")
    folder = Path(next(iter(found.submodule_search_locations or ["vllm"])))

    # A CPU wheel has a library for each instruction set, and its plain one needs the newest.
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for_this_cpu = list(folder.glob("_C_AVX512.*so")) * is_wide or list(folder.glob("_C_AVX2.*so"))
    for library in for_this_cpu or [*folder.glob("_C.*so"), *folder.glob("_C_stable_*.so")]:
        torch.ops.load_library(str(library))
    if not hasattr(torch.ops._C, "rms_norm"):
        raise ImportError(f"{folder} holds no compiled operators")
    return (
        "cpu" if torch._C._dispatch_has_kernel_for_dispatch_key("_C::rms_norm", "CPU") else "cuda"
    )


def vllm_op(name: str, *args: Any) -> Call:
    import torch

    load_vllm()
    if not hasattr(torch.ops._C, name):
        raise NotImplementedError(f"this vllm has no {name}")
    return partial(getattr(torch.ops._C, name).default, *args)


def ixformer() -> Any:
    return importlib.import_module("ixformer.functions")


def flashinfer(tensor: Any) -> Any:
    if not tensor.is_cuda:
        raise NotImplementedError("it runs only on a GPU")
    return importlib.import_module("flashinfer")
