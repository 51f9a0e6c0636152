"""Triton kernels, most of them the CUDA simulator's, compiled ahead of time for AMD's chips."""

import triton
import triton.language as tl

from sim.triton_kernels import compile_for, flash_attention, matmul, softmax

__all__ = ["compile_for", "flash_attention", "matmul", "softmax"]


@triton.jit
def convert(narrowed, widened, narrow, wide, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(narrowed + at, tl.load(wide + at).to(narrow.dtype.element_ty))
    tl.store(widened + at, tl.load(narrow + at).to(wide.dtype.element_ty))


@triton.jit
def rank(out, totals, x, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    row = tl.load(x + tl.program_id(0) * SIZE + at)
    out += 2 * SIZE * tl.program_id(0)
    tl.store(out + at, tl.cumsum(row, 0) + tl.argmax(row, 0))
    tl.store(out + SIZE + at, tl.sort(row))
    tl.atomic_add(totals + at, row.to(tl.float32))


@triton.jit
def one_tile(c, a, b, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    side, k = tl.arange(0, TILE), tl.arange(0, DEPTH)
    a += side[:, None] * K + k[None, :]
    b += k[:, None] * TILE + side[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, DEPTH):
        total = tl.dot(tl.load(a + start), tl.load(b + start * TILE), total)
    tl.store(c + side[:, None] * TILE + side[None, :], total)
