"""The gates in torch, with the roundings of transformers."""

from torch import Tensor


def torch_attention_gate(out: Tensor, input: Tensor, gate: Tensor) -> None:
    out.copy_(input * gate.sigmoid())


def clamped(gate: Tensor, up: Tensor, alpha: float, limit: float, offset: float = 1) -> Tensor:
    gate = gate.clamp(max=limit)
    return (up.clamp(-limit, limit) + offset) * (gate * (gate * alpha).sigmoid())


def torch_swigluoai_and_mul(
    out: Tensor, input: Tensor, alpha: float = 1.702, limit: float = 7.0
) -> None:
    out.copy_(clamped(input[..., ::2], input[..., 1::2], alpha, limit))
