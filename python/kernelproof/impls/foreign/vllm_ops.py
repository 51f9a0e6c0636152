"""vLLM's compiled operators. Only their library is loaded, so vLLM's own needs may be missing."""

import importlib.metadata
import importlib.util
from pathlib import Path
from typing import Any

import torch

from kernelproof.impls.foreign._vllm_style import rotary_arguments

Tensor = Any


def _load() -> str:
    """Registers the operators, and gives the device that they are for."""
    found = importlib.util.find_spec("vllm")
    folder = Path(next(iter((found and found.submodule_search_locations) or ["vllm"])))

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


def _version() -> str:
    names = importlib.metadata.packages_distributions().get("vllm", [])
    return ", ".join(f"{name} {importlib.metadata.version(name)}" for name in sorted(set(names)))


DEVICE, VERSION = _load(), _version()
silu_and_mul = torch.ops._C.silu_and_mul
gelu_and_mul = torch.ops._C.gelu_and_mul
gelu_tanh_and_mul = torch.ops._C.gelu_tanh_and_mul


def rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    torch.ops._C.rms_norm(output, input, weight, eps)


def fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    torch.ops._C.fused_add_rms_norm(input, residual, weight, epsilon)


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    arguments = rotary_arguments(positions, query, key, cos_sin_cache, head_size)
    torch.ops._C.rotary_embedding(*arguments, is_neox)
