"""Quantisation in torch."""

from typing import Any

import torch
from torch import Tensor

from kernelproof.catalog.quantise.reference import MOST


def q8(x: Tensor, scale: Tensor) -> Tensor:
    return (x.float() / scale).clamp(-MOST, MOST).to(torch.float8_e4m3fn)


def torch_static_scaled_fp8_quant(out: Tensor, input: Tensor, scale: Tensor) -> None:
    out.copy_(q8(input, scale))


def torch_fp8_scaled_quantize(
    input: Tensor, output: Tensor | None = None, scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    if scale is None:
        amax = input.abs().max().float() if input.numel() else input.new_zeros(()).float()
        scale = (amax / MOST).clamp(min=1e-12).reshape(1)
    return q8(input, scale) if output is None else output.copy_(q8(input, scale)), scale


def torch_dynamic_per_token_scaled_fp8_quant(
    out: Tensor, input: Tensor, scale: Tensor, scale_ub: Tensor | None = None
) -> None:
    amax = input.abs().amax(-1, keepdim=True).float()
    amax = amax if scale_ub is None else amax.minimum(scale_ub)
    out.copy_(q8(input, scale.copy_((amax / MOST).clamp(min=1 / (MOST * 512)))))


def torch_per_token_group_quant_fp8(
    x: Tensor,
    group_size: int,
    eps: float = 1e-10,
    dtype: Any = None,
    column_major_scales: bool = False,
    use_ue8m0: bool = False,
) -> tuple[Tensor, Tensor]:
    groups = x.unflatten(-1, (-1, group_size))
    scales = groups.abs().amax(-1).float().clamp(min=eps) / MOST
    scales = scales.double().log2().ceil().exp2().float() if use_ue8m0 else scales
    scales = scales.T.contiguous().T if column_major_scales else scales
    return q8(groups, scales[..., None]).flatten(-2), scales
