"""Whole experts in float64, with their bound. docs/models.md has the derivation."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelproof.catalog.gates.spec import ALPHA, LIMIT, clamped_swiglu
from kernelproof.catalog.products import weights
from kernelproof.catalog.products.gating import Clamp, activation_of, halves
from kernelproof.catalog.products.weights import Stack
from kernelproof.numerics.approx import Approx, normal_cdf, sigmoid
from kernelproof.numerics.expected import EPS32, Bounded, after_rounding
from kernelproof.numerics.formats import DType
from kernelproof.specs import kinds
from kernelproof.specs.case import Case
from kernelproof.specs.operand import given
from kernelproof.specs.spec import Arguments


def _activated(
    gate: Any, up: Any, kind: str | Clamp, rnd: Callable[[Any], Any] = lambda x: x
) -> Any:
    if isinstance(kind, Clamp):
        return rnd(clamped_swiglu(gate, up, kind.alpha, kind.limit, rnd, kind.offset))
    inner = (gate + 0.044715 * gate * gate * gate) * (2 * np.sqrt(2 / np.pi))
    share = normal_cdf(gate) if kind == "gelu" else sigmoid(gate if kind == "silu" else inner)
    return rnd(rnd(gate * share) * up)


def _hidden(h: Any, a: Arguments, expert: int, dtype: DType) -> Approx:
    """The errors of the gate, of `up` and of the activation are independent, so squares add."""
    places = halves(h.shape[1] // 2, given(a, "layout", "gate_up"))
    gate, up = (h[:, at].rounded(dtype) for at in places)
    exact = Approx(gate.value), Approx(up.value)
    numbers = given(a, "alpha", ALPHA), given(a, "limit", LIMIT)
    kind = activation_of(expert, given(a, "activation", "silu"), *numbers)
    own = _activated(*exact, kind, lambda x: x.rounded(dtype))
    parts = own, _activated(gate, exact[1], kind), _activated(exact[0], up, kind)
    return Approx(own.value, np.sqrt(sum(np.square(part.error) for part in parts)))


def experts(case: Case, a: Arguments, stored: DType) -> Bounded:
    """Each 16-bit rounding reaches the result once, by the root sum of squares of them all.
    transformers also rounds each weighted term, and each sum."""
    x, dtype, ids = a["input"].values, a["input"].dtype, a["topk_ids"].values
    up, down = (Stack(a[w], given(a, f"{w}_scale"), given(a, f"{w}_bias")) for w in ("w1", "w2"))
    ids, shares = ids - given(a, "first_expert", 0), a["topk_weights"].values
    unit = max(dtype.unit_roundoff, EPS32)
    total, sizes, worst, squares = np.zeros((4, *x.shape))
    for expert in np.unique(ids[(ids >= 0) & (ids < up.weights.shape[0])]):
        tokens, choices = np.nonzero(ids == expert)
        h = _hidden(up.times(Approx(x[tokens]), expert, dtype, deviations=1), a, expert, dtype)
        y, share = down.times(h, expert, dtype, deviations=1), shares[tokens, choices, None]
        term, of_fp32 = y.value * share, y.arithmetic * np.abs(share)
        for whole, part in (
            (total, term),
            (sizes, np.abs(term)),
            (worst, of_fp32 + dtype.underflow * (1 + np.abs(share))),
            (squares, np.square(y.error * np.abs(share) - of_fp32) + 2 * np.square(unit * term)),
        ):
            np.add.at(whole, tokens, part)
    largest_sum = (sizes + np.abs(total)) / 2
    squares += max(ids.shape[1] - 2, 0) * np.square(unit * largest_sum)
    error = worst + weights.DEVIATIONS * np.sqrt(squares)
    scale = kinds.bias_scale_of_sums(total) if "bias" in case.tags else None
    return Bounded(stored, total, after_rounding(total, error, stored), scale, ("token", "column"))
