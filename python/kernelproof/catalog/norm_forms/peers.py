"""These norms in torch, with the roundings of transformers."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.catalog.quantise.peers import torch_static_scaled_fp8_quant


def _inverse_root(x: Tensor, eps: float) -> Tensor:
    return torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)


def torch_gemma_rms_norm(
    x: Tensor, gamma: Tensor, epsilon: float, rstd_out: Tensor | None, norm_out: Tensor
) -> None:
    root = _inverse_root(x, epsilon)
    norm_out.copy_(x * root * (1 + gamma.float()))
    if rstd_out is not None:
        rstd_out.copy_(root)


def torch_gemma_fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    torch_gemma_rms_norm(residual.add_(input), weight, epsilon, None, input)


def torch_gated_layer_norm(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    z: Tensor | None,
    group_size: int = -1,
    norm_before_gate: bool = True,
    is_rms_norm: bool = True,
) -> Tensor:
    gate = 1 if z is None else functional.silu(z.float())
    y = x.float() * (1 if norm_before_gate else gate)
    y = y.unflatten(-1, (-1, group_size)) if group_size > 0 else y
    y = y if is_rms_norm else y - y.mean(-1, keepdim=True)
    y = (y * _inverse_root(y, eps)).reshape(x.shape).to(x.dtype).float() * weight
    y = y if bias is None else y + bias
    return (y.to(x.dtype) * (gate if norm_before_gate else 1)).to(x.dtype)


def torch_rms_norm_static_fp8_quant(
    out: Tensor, input: Tensor, weight: Tensor, scale: Tensor, epsilon: float = 1e-6
) -> None:
    normal = (input * _inverse_root(input, epsilon)).to(input.dtype)
    torch_static_scaled_fp8_quant(out, normal.float() * weight, scale)


def torch_fused_add_rms_norm_static_fp8_quant(
    out: Tensor,
    input: Tensor,
    residual: Tensor,
    weight: Tensor,
    scale: Tensor,
    epsilon: float = 1e-6,
) -> None:
    torch_rms_norm_static_fp8_quant(out, residual.add_(input), weight, scale, epsilon)
