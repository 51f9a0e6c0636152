"""Rotary embedding in float64, with its bound. docs/bounds.md has the derivation."""

import numpy as np

from kernelproof.numerics.expected import EPS32, TINY32, Bounded, after_rounding
from kernelproof.numerics.formats import Array, DType


def pair_columns(rotated: int, is_neox: bool) -> tuple[slice, slice]:
    """Where in a head each pair's first and second elements lie."""
    if is_neox:
        return slice(0, rotated // 2), slice(rotated // 2, rotated)
    return slice(0, rotated, 2), slice(1, rotated, 2)


def rotate(
    x: Array, positions: Array, table: Array, is_neox: bool, head_size: int, dtype: DType
) -> Bounded:
    """A token whose position is out of range stays as it is."""
    heads = x.reshape(positions.size, x.size // max(positions.size * head_size, 1), head_size)
    known = ((positions >= 0) & (positions < len(table))).ravel()
    cos, sin = np.split(table[positions.ravel()[known], None, :], 2, -1)
    first, second = pair_columns(table.shape[1], is_neox)
    a, b = heads[known, :, first], heads[known, :, second]

    value, bound, size = heads.copy(), np.zeros_like(heads), np.zeros_like(heads)
    for columns, one, other in ((first, a * cos, -b * sin), (second, b * cos, a * sin)):
        products = np.abs(one) + np.abs(other)

        # Each product may be rounded to the storage type, as in transformers' own definition.
        error = (dtype.unit_roundoff + 2 * EPS32) * products + 2 * (dtype.underflow + TINY32)
        value[known, :, columns] = one + other
        bound[known, :, columns] = after_rounding(one + other, error, dtype)
        size[known, :, columns] = products
    axes = ("token", "head", "column") if x.ndim == positions.ndim + 2 else ("token", "column")
    return Bounded(
        dtype,
        value.reshape(x.shape),
        bound.reshape(x.shape),
        size.reshape(x.shape),
        axes,
        rows_round_alike=False,
    )
