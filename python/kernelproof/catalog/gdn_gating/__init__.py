"""The gates of a gated delta net."""

from kernelproof.specs.signature import In, New


def fused_gdn_gating(
    A_log: In, a: In, b: In, dt_bias: In, beta: float = 1.0, threshold: float = 20.0
) -> tuple[New, New]:
    """From `a` and `b`, `[..., heads]`, returns `g = −exp(A_log) · softplus(a + dt_bias)` in fp32,
    and `rnd(sigmoid(b))`. `beta` and `threshold` are those of torch's softplus.
    """
    return a.new_empty(a.shape).float(), b.new_empty(b.shape)
