"""The gated activations."""

from kernelproof.specs.signature import In, Out


def silu_and_mul(out: Out, input: In) -> None:
    """`out = rnd(rnd(silu(gate)) · up)`. `input` is `[..., 2d]`, the gate and then `up`."""


def gelu_and_mul(out: Out, input: In) -> None:
    """`silu_and_mul` with GELU by `erf`."""


def gelu_tanh_and_mul(out: Out, input: In) -> None:
    """`silu_and_mul` with GELU by `tanh`."""


def act_and_mul(out: Out, input: In, act_mode: str) -> None:
    """A gated activation by name: `silu`, `gelu`, and `gelu_tanh` or `gelu_pytorch_tanh`."""
