"""Triton kernels, most of them the CUDA simulator's, compiled ahead of time for AMD's chips."""

from dataclasses import dataclass

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernelproof.sim import Module
from sim.triton_kernels import flash_attention, matmul, softmax

__all__ = ["compile_for", "flash_attention", "matmul", "softmax"]


@dataclass(frozen=True)
class Compiled:
    name: str
    hsaco: bytes
    threads: int
    shared_bytes: int

    def launch(self, grid, *arguments):
        scratch = (None, None)  # Triton adds two pointers that these kernels do not use
        return Module(self.hsaco).launch(
            self.name, grid, self.threads, *arguments, *scratch, shared_bytes=self.shared_bytes
        )


def compile_for(chip, kernel, types, buffers=False, options=None, **constants):
    """In `types`, ":16" promises a multiple of 16. `buffers` promises arrays below 2 GiB, which
    gets buffer instructions, masked by offsets that are out of range."""
    words = types.split()
    signature = {
        name: word.partition(":")[0] for name, word in zip(kernel.arg_names, words, strict=False)
    }
    promises = {
        (number,): [["tt.divisibility", 16]]
        + [["tt.pointer_range", 32]] * (buffers and "*" in word)
        for number, word in enumerate(words)
        if ":" in word
    }
    binary = triton.compile(
        ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, promises),
        target=GPUTarget("hip", chip, 64),
        options={"num_warps": 4, "num_stages": 2, **(options or {})},
    )
    about = binary.metadata
    return Compiled(about.name, binary.asm["hsaco"], 64 * about.num_warps, about.shared)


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
