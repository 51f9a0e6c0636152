"""Experts' weights in each format: making them, reading them, and bounding a product with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import TINY32, accumulated, product_roundings
from kernelproof.numerics.formats import FP4, FP8, FP32, UINT8, Array, DType
from kernelproof.specs import kinds
from kernelproof.specs.operand import OMITTED, Operand, read

BLOCK, MX_BLOCK = 128, 32
FORMATS = {
    "": "plain",
    "block-fp8": "block",
    "row-fp8": "row",
    "tensor-fp8": "tensor",
    "mxfp4": "mxfp4",
}

# Independent roundings, each uniform within its own bound, add up to more than this many root
# sums of squares of those bounds with a chance below 2 exp(-3 * 4² / 2) = 8e-11.
DEVIATIONS = 4
_HOPPER_RUN, _HOPPER_UNIT = 32, 2.0**-13  # an H100 sums FP8 in such runs, and keeps so little
_SLAB = 1 << 20  # weights that are decoded at once
_FP4_PAIRS = FP4.decode(np.stack([np.arange(256) % 16, np.arange(256) // 16], -1).astype(np.uint8))


def scales_for(
    rng: np.random.Generator, form: str, shape: tuple[int, ...], rows_each: int
) -> Operand:
    *groups, rows, k = shape
    own = {"tensor": (1,), "row": (rows, 1), "block": (-(-rows // rows_each), -(-k // BLOCK))}[form]
    return read(FP32, np.exp2(rng.uniform(-1.5, 1, (*groups, *own))))


def make(
    rng: np.random.Generator, form: str, dtype: DType, shape: tuple[int, ...]
) -> tuple[Operand, Any]:
    """Weights of about 1, and their scales."""
    if form == "plain":
        return Operand(dtype, kinds.normal(rng, shape, dtype)), OMITTED
    if form != "mxfp4":
        return Operand(FP8, kinds.normal(rng, shape, FP8)), scales_for(rng, form, shape, BLOCK)
    blocks = (*shape[:-1], shape[-1] // MX_BLOCK)
    codes = rng.integers(0, 256, (*blocks, MX_BLOCK // 2), np.uint8)
    return Operand(UINT8, codes), Operand(UINT8, rng.integers(124, 128, blocks, np.uint8))


def spread(scales: Array, rows: Array, count: int, k: int) -> Array:
    """The factor of each element of these rows, of `count`."""
    scales = scales if scales.ndim == 2 else scales.reshape(-1, 1)
    own = scales[rows if len(scales) == count else rows // BLOCK * (len(scales) > 1)]
    return own if own.shape[1] == 1 else own.repeat(BLOCK, 1)[:, :k]


def decoded(dtype: DType, bits: Array, scales: Array | None, rows: Array) -> Array:
    """These rows of one expert."""
    if dtype != UINT8:
        values = dtype.decode(bits[rows])
        return values if scales is None else values * spread(scales, rows, *bits.shape)
    assert scales is not None
    powers = np.where(scales[rows] == 255, np.nan, np.exp2(scales[rows] - 127.0))
    blocks = _FP4_PAIRS[bits[rows]].reshape(*powers.shape, MX_BLOCK) * powers[..., None]
    return np.asarray(blocks.reshape(len(rows), powers.shape[1] * MX_BLOCK))


def _lost_on_hopper(x: Array, w: Array) -> Array:
    """Each product of a run, and the sum so far, is cut off below the largest of them. Kernels move
    the sum to fp32 after each block."""
    pad = ((0, 0), (0, -x.shape[1] % BLOCK))
    runs = (x.shape[1] + pad[1][1]) // _HOPPER_RUN
    x, w = (np.pad(it, pad).reshape(len(it), runs, _HOPPER_RUN).swapaxes(0, 1) for it in (x, w))
    lost, so_far = np.zeros((2, x.shape[1], w.shape[1]))
    for run, (a, b) in enumerate(zip(x, w, strict=True)):
        so_far *= run % (BLOCK // _HOPPER_RUN) > 0
        lost += np.maximum(np.outer(np.abs(a).max(1), np.abs(b).max(1)), np.abs(so_far)) * (
            _HOPPER_RUN + 1
        )
        so_far += a @ b.T
        lost += np.abs(so_far)
    return np.asarray(lost * _HOPPER_UNIT)


@dataclass(frozen=True)
class Stack:
    """An op's weights, scales and biases, with an expert along each first axis."""

    weights: Operand
    scales: Operand | None = None
    bias: Operand | None = None

    def times(
        self,
        x: Approx,
        expert: int,
        dtype: DType,
        is_exact: bool = False,
        deviations: int = DEVIATIONS,
    ) -> Approx:
        """x · wᵀ + bias, where x is of `dtype`. With `is_exact`, no block's sum rounds.

        With one deviation, the error is not yet a bound, but goes into a later sum of squares.
        """
        place = int(self.weights.in_bits(np.array(expert)))
        bits, k = self.weights.bits[place], x.shape[1]
        scales = self.scales.dtype.decode(self.scales.bits[place]) if self.scales else None
        value, rounded, error = np.zeros((3, len(x), len(bits)))
        size, moved = np.abs(x.value), np.broadcast_to(x.error, x.shape)
        if self.weights.dtype == FP8 and dtype.itemsize == 2:  # each scaled weight may be rounded
            moved = moved + size * dtype.unit_roundoff
        count = product_roundings(0 if is_exact else k) + 8 + k // BLOCK
        step = max(_SLAB // max(k, 1), 1)
        for first in range(0, len(bits), step):
            rows = np.arange(first, min(first + step, len(bits)))
            w = decoded(self.weights.dtype, bits, scales, rows)
            value[:, rows] = x.value @ w.T
            if dtype == FP8 and k and not is_exact:
                error[:, rows] = _lost_on_hopper(x.value, w)
            w = np.abs(w, out=w)
            flushed = TINY32 * (k + w.sum(1) + size.sum(1, keepdims=True))
            rounded[:, rows] = (size + moved) @ w.T * accumulated(count) + flushed
            if moved.any():
                likely = deviations * np.sqrt(np.square(moved) @ np.square(w).T)
                error[:, rows] += np.minimum(moved @ w.T, likely)
        error, rounded = (np.where(np.isfinite(value), it, 0) for it in (error + rounded, rounded))
        product: Any = Approx(value, error, error if dtype == FP8 else rounded)
        if self.bias:  # which may be added after a rounding
            product = product.rounded(self.bias.dtype) + Approx(
                self.bias.dtype.decode(self.bias.bits[place])
            )
        result: Approx = product
        return result
