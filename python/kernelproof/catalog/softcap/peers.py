"""Soft-capping in torch."""

from torch import Tensor


def torch_softcap(out: Tensor, input: Tensor, cap: float) -> None:
    out.copy_(cap * (input.float() / cap).tanh())
