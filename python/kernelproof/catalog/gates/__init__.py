"""Qwen's gate on attention, and gpt-oss's activation."""

from kernelproof.specs.signature import In, Out


def attention_gate(out: Out, input: In, gate: In) -> None:
    """`out = rnd(input · sigmoid(gate))`, for arrays of one shape. `out` may be `input`."""


def swigluoai_and_mul(out: Out, input: In, alpha: float = 1.702, limit: float = 7.0) -> None:
    """`out = rnd((clamp(up, ±limit) + 1) · g · sigmoid(alpha · g))`, where `g = min(gate, limit)`.
    `input` has the gates at its even columns, and `up` at its odd ones.
    """
