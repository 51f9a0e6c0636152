"""Soft-capping in torch."""

from typing import Any

Tensor = Any


def torch_softcap(out: Tensor, input: Tensor, cap: float) -> None:
    out.copy_(cap * (input.float() / cap).tanh())
