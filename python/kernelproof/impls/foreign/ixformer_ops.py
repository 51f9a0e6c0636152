"""Iluvatar's ixformer, whose outputs come after its inputs."""

import importlib
from typing import Any

import torch

from kernelproof.device.base import NotApplicableError
from kernelproof.impls.foreign._vllm_style import rotary_arguments

Tensor = Any

_functions = importlib.import_module("ixformer.functions")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = str(getattr(importlib.import_module("ixformer"), "__version__", ""))


def rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    _functions.rms_norm(input, weight, output, eps)


def fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    _functions.fused_add_rms_norm(input, residual, weight, epsilon)


def silu_and_mul(out: Tensor, input: Tensor) -> None:
    _functions.silu_and_mul(input, out)


def gelu_and_mul(out: Tensor, input: Tensor) -> None:
    _functions.gelu_and_mul(input, out)


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    if key is None:
        raise NotApplicableError("ixformer needs a key")
    arguments = rotary_arguments(positions, query, key, cos_sin_cache, head_size)
    _functions.vllm_rotary_embedding_neox(*arguments, is_neox)
