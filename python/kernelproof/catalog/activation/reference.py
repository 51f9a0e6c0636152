"""Gated activations."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from kernelproof.numerics.approx import Approx, normal_cdf, sigmoid
from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import Array, DType


def _tanh_gate(x: Approx) -> Approx:
    return sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))  # (1 + tanh z) / 2


# Each activation is x times one of these.
GATES: dict[str, Callable[[Approx], Approx]] = {
    "silu": sigmoid,
    "gelu": normal_cdf,
    "gelu_tanh": _tanh_gate,
    "gelu_pytorch_tanh": _tanh_gate,
}


def _activated(mode: str, bits: Array, dtype: DType) -> Approx:
    gate = Approx(dtype.decode(bits))
    active: Approx = gate * GATES[mode](gate)
    return active.rounded(dtype)


@cache
def _of_every_gate(mode: str, dtype: DType) -> Approx:
    return _activated(mode, np.arange(1 << 16, dtype=np.uint16), dtype)


def act_and_mul(mode: str, bits: Array, dtype: DType) -> Bounded:
    gate, up = np.split(bits, 2, -1)
    if dtype.itemsize == 2:
        active = _of_every_gate(mode, dtype)[gate.astype(np.intp)]
    else:
        active = _activated(mode, gate, dtype)
    result: Approx = active * Approx(dtype.decode(up))
    due = result.stored(dtype, rows_round_alike=False)
    if due.bias_scale is not None:
        # A large gate's activation lies just below a 16-bit number, so it is always rounded up.
        due.bias_scale[dtype.decode(gate) > 2] = 0
    return due
