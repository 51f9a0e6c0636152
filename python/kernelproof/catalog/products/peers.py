"""The products in torch, an expert at a time, on weights that are first widened to fp32."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.catalog.gates.peers import clamped
from kernelproof.catalog.products.gating import Clamp, activation_of, halves, xllms_activation
from kernelproof.catalog.products.weights import BLOCK, MX_BLOCK

_FP4 = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]
_ACTIVATIONS: dict[str, Any] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def _widened(x: Tensor, scales: Tensor | None) -> Tensor:
    if scales is None:
        return x.float()
    if x.dtype == torch.uint8:
        codes = torch.stack([x % 16, x // 16], -1).reshape(len(x), -1, MX_BLOCK).long()
        powers = (scales.float() - 127).exp2().masked_fill(scales == 255, torch.nan)
        return (torch.tensor(_FP4, device=x.device)[codes] * powers[..., None]).flatten(1)
    scales = scales if scales.ndim == 2 else scales.reshape(-1, 1)
    for axis, size in enumerate(x.shape):
        if scales.shape[axis] > 1 and (axis or scales.shape[axis] != size):
            scales = scales.repeat_interleave(BLOCK, axis).narrow(axis, 0, size)
    return x.float() * scales


def _times(x: Tensor, expert: int, w: Tensor, scales: Tensor | None, bias: Tensor | None) -> Tensor:
    y = x.float() @ _widened(w[expert], None if scales is None else scales[expert]).T
    return y if bias is None else y + bias[expert]


def torch_group_gemm(
    a: Tensor,
    b: Tensor,
    token_count: Tensor,
    output: Tensor,
    a_scale: Tensor | None = None,
    b_scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> None:
    if (token_count < 0).any() or token_count.sum() > len(a):
        raise IndexError("a count is out of range")
    x, first = _widened(a, a_scale), 0
    for expert in token_count.nonzero()[:, 0].tolist():
        run = slice(first, first := first + int(token_count[expert]))
        output[run] = _times(x[run], expert, b, b_scale, bias)


def torch_fp8_scaled_matmul(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    output_dtype: Any,
    bias: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    y = _widened(a, a_scale) @ _widened(b, b_scale).T + (0 if bias is None else bias)
    return y.to(output_dtype) if out is None else out.copy_(y)


def torch_fused_experts(
    out: Tensor,
    input: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    w1: Tensor,
    w2: Tensor,
    w1_scale: Tensor | None = None,
    w2_scale: Tensor | None = None,
    w1_bias: Tensor | None = None,
    w2_bias: Tensor | None = None,
    activation: str | Clamp = "silu",
    layout: str = "gate_up",
    alpha: float = 1.702,
    limit: float = 7.0,
    first_expert: int = 0,
    num_experts: int | None = None,
) -> None:
    if (topk_ids >= (num_experts or len(w1))).any():
        raise IndexError("an id is out of range")
    ids, total = topk_ids - first_expert, input.new_zeros(input.shape)
    for expert in ids[(ids >= 0) & (ids < len(w1))].unique().tolist():
        tokens, choices = (ids == expert).nonzero().T
        h = _times(input[tokens], expert, w1, w1_scale, w1_bias).to(input.dtype)
        gate, up = (h[:, at] for at in halves(h.shape[1] // 2, layout))
        own = activation_of(expert, activation, alpha, limit)
        h = clamped(gate, up, *own) if isinstance(own, Clamp) else _ACTIVATIONS[own](gate) * up
        y = _times(h, expert, w2, w2_scale, w2_bias).to(input.dtype)
        total.index_add_(0, tokens, (y * topk_weights[tokens, choices, None]).to(input.dtype))
    out.copy_(total)


def torch_cutlass_fused_moe(
    input: Tensor,
    token_selected_experts: Tensor,
    token_final_scales: Tensor,
    fc1_expert_weights: Tensor,
    fc2_expert_weights: Tensor,
    output_dtype: Any,
    quant_scales: Sequence[Tensor],
    tp_size: int = 1,
    tp_rank: int = 0,
    ep_size: int = 1,
    ep_rank: int = 0,
    cluster_size: int = 1,
    cluster_rank: int = 0,
    fc1_expert_biases: Tensor | None = None,
    fc2_expert_biases: Tensor | None = None,
    input_sf: None = None,
    swiglu_alpha: Tensor | None = None,
    swiglu_beta: Tensor | None = None,
    swiglu_limit: Tensor | None = None,
    output: Tensor | None = None,
) -> Tensor:
    out = input.new_empty(input.shape, dtype=output_dtype) if output is None else output
    count = len(fc1_expert_weights)
    w1_scale, w2_scale = quant_scales or (None, None)
    torch_fused_experts(
        *(out, input, token_selected_experts, token_final_scales),
        *(fc1_expert_weights, fc2_expert_weights, w1_scale, w2_scale),
        *(fc1_expert_biases, None if tp_rank else fc2_expert_biases),
        activation=xllms_activation(swiglu_alpha, swiglu_limit, swiglu_beta),
        layout="up_gate",
        first_expert=ep_rank * count,
        num_experts=ep_size * count,
    )
    return out
