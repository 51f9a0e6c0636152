"""The norms beside Llama's: by 1 + weight, gated, and into FP8."""

from kernelproof.specs.signature import In, New, Out


def gemma_rms_norm(x: In, gamma: In, epsilon: float, rstd_out: Out | None, norm_out: Out) -> None:
    """`norm_out = rnd(n(x) · (1 + gamma))`, where `n(x) = x / sqrt(mean(x²) + epsilon)`. `norm_out`
    may be `x`. `rstd_out`, fp32 `[..., 1]` or None, gets the reciprocal root. Here and in the four
    norms that follow, a weight may be of any float type.
    """


def gemma_fused_add_rms_norm(input: Out, residual: Out, weight: In, epsilon: float = 1e-6) -> None:
    """`residual = rnd(input + residual)`, then `input = rnd(n(residual) · (1 + weight))`."""


def gated_layer_norm(
    x: In,
    weight: In,
    bias: In | None,
    eps: float,
    z: In | None,
    group_size: int = -1,
    norm_before_gate: bool = True,
    is_rms_norm: bool = True,
) -> New:
    """Returns `rnd((n(x) · weight + bias) · silu(z))`, or without `norm_before_gate` the norm of
    `x · silu(z)`. Each `group_size` columns are normalised apart. Without `is_rms_norm`, their mean
    is subtracted first. With no `bias` and no `z`, it is gpt-oss's norm, which rounds once.
    """
    return x.new_empty(x.shape)


def rms_norm_static_fp8_quant(
    out: Out, input: In, weight: In, scale: In, epsilon: float = 1e-6
) -> None:
    """`out = q8(n(input) · weight / scale)`."""


def fused_add_rms_norm_static_fp8_quant(
    out: Out, input: In, residual: Out, weight: In, scale: In, epsilon: float = 1e-6
) -> None:
    """`residual = rnd(input + residual)`, then `out = q8(n(residual) · weight / scale)`."""
