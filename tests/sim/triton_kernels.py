"""Triton kernels, compiled ahead of time. All that is hard in them is the compiler's work."""

from dataclasses import dataclass

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernelproof.sim import Launch, Module
from kernelproof.sim.module import Argument, Size


@dataclass(frozen=True)
class Compiled:
    name: str
    code: str | bytes
    threads: int
    shared_bytes: int

    def launch(self, grid: Size, *arguments: Argument) -> Launch:
        scratch = (None, None)  # Triton adds two pointers that these kernels do not use
        return Module(self.code).launch(
            self.name, grid, self.threads, *arguments, *scratch, shared_bytes=self.shared_bytes
        )


def compile_for(chip, kernel, types, buffers=False, options=None, **constants) -> Compiled:
    """In `types`, ":16" promises a multiple of 16, which gets vector loads and cp.async. `buffers`
    promises arrays below 2 GiB, which gets AMD's buffer instructions, masked by their offsets."""
    is_amd, words = chip != "sm_80", types.split()
    signature = {
        name: word.partition(":")[0] for name, word in zip(kernel.arg_names, words, strict=False)
    }
    promises = {
        (number,): [["tt.divisibility", 16]]
        + [["tt.pointer_range", 32]] * (buffers and "*" in word)
        for number, word in enumerate(words)
        if ":" in word
    }
    target = GPUTarget("hip", chip, 64) if is_amd else GPUTarget("cuda", 80, 32)
    binary = triton.compile(
        ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, promises),
        target=target,
        options={"num_warps": 4, "num_stages": 2 if is_amd else 3, **(options or {})},
    )
    about, code = binary.metadata, binary.asm["hsaco" if is_amd else "ptx"]
    return Compiled(about.name, code, target.warp_size * about.num_warps, about.shared)


@triton.jit
def softmax(out, x, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, columns < width, -float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, powers / tl.sum(powers, 0), columns < width)


@triton.jit
def layer_norm(out, x, weight, bias, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    inside = columns < width
    at = tl.program_id(0) * width + columns
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    normal = centred / tl.sqrt(tl.sum(centred * centred, 0) / width + eps)
    result = normal * tl.load(weight + columns, inside) + tl.load(bias + columns, inside)
    tl.store(out + at, result, inside)


@triton.jit
def matmul(c, a, b, M, N, K, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), c.dtype.element_ty)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * K + k[None, :], (rows < M) & (k[None, :] < K), 0.0)
        right = tl.load(b + k[:, None] * N + columns, (k[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


@triton.jit
def flash_attention(
    out, q, k, v, length, scale, D: tl.constexpr, TILE: tl.constexpr, CAUSAL: tl.constexpr
):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    dims = tl.program_id(1) * length * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + rows * D + dims, rows < length, 0.0)
    largest = tl.full((TILE,), -float("inf"), tl.float32)
    total = tl.zeros((TILE,), tl.float32)
    result = tl.zeros((TILE, D), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE if CAUSAL else length, TILE):
        keys = start + tl.arange(0, TILE)
        at, inside = keys[:, None] * D + dims, keys[:, None] < length
        scores = tl.dot(queries, tl.trans(tl.load(k + at, inside, 0.0))) * scale
        visible = keys[None, :] < length
        if CAUSAL:
            visible = visible & (keys[None, :] <= rows)
        scores = tl.where(visible, scores, -float("inf"))
        raised = tl.maximum(largest, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - raised[:, None]), tl.exp(largest - raised)
        total = total * shrink + tl.sum(weights, 1)
        values = tl.load(v + at, inside, 0.0)
        result = tl.dot(weights.to(values.dtype), values, result * shrink[:, None])
        largest = raised
    tl.store(out + rows * D + dims, result / total[:, None], rows < length)


@triton.jit
def row_statistics(out, x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + at)
    tl.store(out + at, tl.cumsum(row, 0))
    tl.store(out + BLOCK + at, tl.sort(row, descending=True))
    tl.store(out + 2 * BLOCK + at, tl.gather(row, BLOCK - 1 - at, 0))
    tl.store(out + 3 * BLOCK + tl.arange(0, 64), tl.histogram(row, 64))
    tl.store(out + 4 * BLOCK, tl.argmax(row, 0))


@triton.jit
def locked_sum(total, lock, x, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * BLOCK + at)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + at, tl.load(total + at) + row)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@triton.jit
def split_int4_matmul(c, a, packed, N: tl.constexpr, K: tl.constexpr):
    """Each program adds 32 of the depth. A byte holds the weights of two neighbouring columns."""
    rows, k = tl.arange(0, 16)[:, None], tl.program_id(0) * 32 + tl.arange(0, 32)
    pairs = tl.load(packed + k[:, None] * (N // 2) + tl.arange(0, N // 2)[None, :])
    weights = tl.interleave(pairs & 15, pairs >> 4 & 15).to(tl.float16) - 8
    product = tl.dot(tl.load(a + rows * K + k[None, :]), weights)
    tl.atomic_add(c + rows * N + tl.arange(0, N)[None, :], product)


@triton.jit
def add_in_place(x, shift, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + (at + shift) % BLOCK) + 1)
