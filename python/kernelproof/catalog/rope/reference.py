"""Rotary embedding."""

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Bounded
from kernelproof.numerics.formats import Array, DType


def pair_columns(rotated: int, is_neox: bool) -> tuple[slice, slice]:
    """Where in a head each pair's first and second elements lie."""
    if is_neox:
        return slice(0, rotated // 2), slice(rotated // 2, rotated)
    return slice(0, rotated, 2), slice(1, rotated, 2)


def rotate(
    x: Array, positions: Array, table: Array, is_neox: bool, head_size: int, dtype: DType
) -> Bounded:
    """What is not rotated must stay as it is, and so must a token at a position out of range."""
    heads = x.reshape(positions.size, x.size // max(positions.size * head_size, 1), head_size)
    known = ((positions >= 0) & (positions < len(table))).ravel()
    cos, sin = map(Approx, np.split(table[positions.ravel()[known], None, :], 2, -1))
    first, second = pair_columns(table.shape[1], is_neox)
    a, b = Approx(heads[known, :, first]), Approx(heads[known, :, second])

    value, bound, bias_scale = heads.copy(), np.zeros_like(heads), np.zeros_like(heads)
    for columns, one, other in ((first, a * cos, b * -sin), (second, b * cos, a * sin)):
        due = (one.rounded(dtype) + other.rounded(dtype)).stored(dtype)  # as transformers rounds
        value[known, :, columns], bound[known, :, columns] = due.value, due.bound
        bias_scale[known, :, columns] = 0 if due.bias_scale is None else due.bias_scale
    axes = ("token", "head", "column") if x.ndim == positions.ndim + 2 else ("token", "column")
    shape = x.shape
    return Bounded(
        dtype, value.reshape(shape), bound.reshape(shape), bias_scale.reshape(shape), axes, False
    )
