"""Gated activations in float64, with their bound. docs/bounds.md has the derivation."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from kernelproof.numerics.expected import (
    EPS32,
    Bounded,
    after_intermediate_rounding,
    after_rounding,
    where_rounding_dominates,
)
from kernelproof.numerics.formats import Array, DType


def _logistic(x: Array) -> Array:
    share: Array = 1 / (1 + np.exp(-x))
    return share


def normal_cdf(x: Array) -> Array:
    tails = np.fromiter(map(math.erfc, (x / -math.sqrt(2)).ravel().tolist()), float, x.size)
    cdf: Array = tails.reshape(x.shape) / 2
    return cdf


def _tanh_gate(x: Array) -> Array:
    return _logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))  # (1 + tanh z) / 2


# Each activation is x times one of these.
GATES: dict[str, Callable[[Array], Array]] = {
    "silu": _logistic,
    "gelu": normal_cdf,
    "gelu_tanh": _tanh_gate,
    "gelu_pytorch_tanh": _tanh_gate,
}


@cache
def _table(mode: str, dtype: DType) -> Array:
    return GATES[mode](dtype.decode(np.arange(1 << 16, dtype=np.uint16)))


def act_and_mul(mode: str, bits: Array, dtype: DType) -> Bounded:
    gate_bits, up_bits = np.split(bits, 2, -1)
    gate, up = dtype.decode(gate_bits), dtype.decode(up_bits)
    active = gate * (_table(mode, dtype)[gate_bits] if dtype.itemsize == 2 else GATES[mode](gate))
    value = active * up

    # 1 + erf and 1 + tanh cancel in the negative tail, so there the error goes with the gate.
    arithmetic = 8 * EPS32 * (np.abs(gate) + np.abs(active))
    error = after_intermediate_rounding(active, arithmetic, dtype) * np.abs(up)
    bias_scale = where_rounding_dominates(value, arithmetic * np.abs(up), dtype)

    # A large gate's activation lies just below a 16-bit number, so it is always rounded up.
    bias_scale[gate > 2] = 0
    bound = after_rounding(value, error, dtype)
    return Bounded(dtype, value, bound, bias_scale, rows_round_alike=False)
