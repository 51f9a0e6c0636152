"""The norms in other libraries."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.specs.peers import ixformer


def torch_rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    if not hasattr(functional, "rms_norm"):
        raise NotImplementedError(f"torch {torch.__version__} has no rms_norm")
    output.copy_(functional.rms_norm(input, weight.shape, weight, eps))


def torch_fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    total = input + residual
    torch_rms_norm(input, total, weight, epsilon)
    residual.copy_(total)


def vllm_rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    torch.ops._C.rms_norm(output, input, weight, eps)


def vllm_fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    torch.ops._C.fused_add_rms_norm(input, residual, weight, epsilon)


def ixformer_rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    ixformer().rms_norm(input, weight, output, eps)


def ixformer_fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    ixformer().fused_add_rms_norm(input, residual, weight, epsilon)
