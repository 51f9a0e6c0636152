"""Where an expert's gates and ups lie, and which activation joins them."""

import math
from typing import Any, NamedTuple


class Clamp(NamedTuple):
    """The clamped SwiGLU's numbers. In xLLM's form each is None, or has one for each expert."""

    alpha: Any
    limit: Any
    offset: Any


_XLLMS_DEFAULTS = Clamp(1.0, math.inf, 0.0)


def halves(width: int, layout: str) -> tuple[slice, slice]:
    """Of the gates and the ups."""
    first, second = slice(width), slice(width, None)
    turns = slice(0, None, 2), slice(1, None, 2)
    return {"gate_up": (first, second), "up_gate": (second, first), "interleaved": turns}[layout]


def xllms_activation(alpha: Any, limit: Any, beta: Any) -> str | Clamp:
    return "silu" if alpha is None and limit is None and beta is None else Clamp(alpha, limit, beta)


def activation_of(expert: int, activation: str | Clamp, alpha: float, limit: float) -> str | Clamp:
    if isinstance(activation, Clamp):
        both = zip(activation, _XLLMS_DEFAULTS, strict=True)
        return Clamp(*(usual if own is None else float(own[expert]) for own, usual in both))
    return Clamp(alpha, limit, 1.0) if activation == "swigluoai" else activation
