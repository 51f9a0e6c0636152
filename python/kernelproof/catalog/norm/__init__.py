"""The RMS norms."""

from kernelproof.specs.signature import In, Out


def rms_norm(output: Out, input: In, weight: In, eps: float = 1e-6) -> None:
    """`output = rnd(rnd(input / sqrt(mean(input²) + eps)) · weight)` over the last axis, as Llama
    orders it. All arrays have one dtype, and `output` may be `input`. `eps` is from 0 to fp32's
    largest number.
    """


def fused_add_rms_norm(input: Out, residual: Out, weight: In, epsilon: float = 1e-6) -> None:
    """`residual = rnd(input + residual)`, then `input = rms_norm(residual)`."""
