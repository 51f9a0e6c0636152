"""Soft-capping of logits, as in Gemma 2. docs/adding-an-op.md takes it as its example."""

from kernelproof.specs.signature import In, Out


def softcap(out: Out, input: In, cap: float) -> None:
    """`out = rnd(cap · tanh(input / cap))`. `out` may be `input`, and `cap` is a positive, normal
    fp32 number.
    """
