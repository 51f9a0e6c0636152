"""Triton's code for an H100, which others wrote, as the referee of our reading of the manual."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernelproof.testing import assert_matches

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def small_integers(dtype, *shape):
    """Every type holds them, and their products add up exactly."""
    random = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=random).to(dtype).cuda()


def assert_is_product(c, a, b):
    assert torch.equal(c.cpu().double(), a.cpu().double() @ b.cpu().double())


def assert_uses(compiled, *instructions):
    assert [it for it in instructions if it not in compiled.asm["ptx"]] == []


@triton.jit
def by_pointers(
    a, b, c, am, ak, bk, bn, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr
):  # fmt: skip
    rows = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    columns, inner = tl.arange(0, N)[None, :], tl.arange(0, K)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for start in range(0, k, K):
        left = tl.load(a + rows * am + (start + inner[None, :]) * ak)
        right = tl.load(b + (start + inner[:, None]) * bk + columns * bn)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + rows * N + columns, total)


@pytest.mark.parametrize(
    ("dtype", "total", "order", "tile"),
    [
        *[(torch.half, torch.float, order, (64, 64, 64)) for order in ("rr", "rc", "cr", "cc")],
        (torch.half, torch.half, "rc", (64, 16, 16)),
        (torch.bfloat16, torch.float, "rr", (128, 256, 32)),
        (torch.bfloat16, torch.float, "cr", (64, 16, 128)),
        (torch.bfloat16, torch.float, "rr", (64, 32, 32)),
        (torch.float, torch.float, "rc", (64, 32, 32)),
        (torch.int8, torch.int32, "rc", (64, 64, 64)),
        *[(dtype, torch.float, "rc", (64, 64, 128)) for dtype in FP8],
    ],
    ids=str,
)
def test_product(dtype, total, order, tile):
    m, n, k = 2 * tile[0], tile[1], 4 * tile[2]
    a, b = (
        small_integers(dtype, *shape) if by == "r" else small_integers(dtype, *shape[::-1]).T
        for by, shape in zip(order, [(m, k), (k, n)], strict=True)
    )
    c = torch.empty(m, n, dtype=total, device="cuda")
    warps = tile[0] // 16
    compiled = by_pointers[2,](a, b, c, *a.stride(), *b.stride(), k, *tile, num_warps=warps)
    assert_uses(compiled, "wgmma.mma_async")
    assert_is_product(c, a, b)


@triton.jit
def by_descriptors(a, b, c, k, SPECIALISED: tl.constexpr = False, ADDS: tl.constexpr = False):
    M: tl.constexpr = a.block_shape[0]
    N: tl.constexpr = b.block_shape[0]
    K: tl.constexpr = a.block_shape[1]
    row, column = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for step in tl.range(tl.cdiv(k, K), warp_specialize=SPECIALISED):
        total = tl.dot(a.load([row, step * K]), b.load([column, step * K]).T, total)
    if ADDS:
        c.atomic_add([row, column], total.to(c.dtype))
    else:
        c.store([row, column], total.to(c.dtype))


@triton.jit
def by_own_descriptors(a, b, c, m, n, k, TILE: tl.constexpr, SPECIALISED: tl.constexpr):
    by_descriptors(
        tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, 64]),
        tl.make_tensor_descriptor(b, [n, k], [k, 1], [TILE, 64]),
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [TILE, TILE]),
        k,
        SPECIALISED,
    )


def ragged_operands(dtype, m=200, n=136, k=400):
    """No tile divides them, so loads are filled and stores are cut."""
    c = torch.empty(m, n, device="cuda")
    return small_integers(dtype, m, k), small_integers(dtype, n, k), c


def multiply_tiles(a, b, c, depth, **options):
    tiles = [128, depth], [128, depth], [128, 128]
    described = map(TensorDescriptor.from_tensor, (a, b, c), tiles)
    grid = [triton.cdiv(side, 128) for side in c.shape]
    return by_descriptors[grid](*described, a.shape[1], **options)


@pytest.mark.parametrize(
    ("dtype", "depth"),
    [(torch.half, 16), (torch.half, 32), (torch.bfloat16, 128), (FP8[0], 128), (torch.float, 32)],
    ids=str,
)
def test_product_of_tensor_maps(dtype, depth):
    a, b, c = ragged_operands(dtype)
    assert_uses(multiply_tiles(a, b, c, depth, num_stages=2), "cp.async.bulk.tensor", "wgmma")
    assert_is_product(c, a, b.T)


def test_product_that_is_added():
    a, b, c = ragged_operands(torch.half)
    assert_uses(multiply_tiles(a, b, c.fill_(5), 64, ADDS=True), "cp.reduce.async.bulk.tensor")
    assert_is_product(c - 5, a, b.T)


def test_product_in_a_cluster():
    a, b, c = ragged_operands(torch.half)
    assert_uses(multiply_tiles(a, b, c, 64, num_ctas=2), "cluster")
    assert_is_product(c, a, b.T)


@pytest.mark.parametrize("specialised", [False, True])
def test_product_of_maps_that_the_kernel_makes(specialised):
    a, b, c = ragged_operands(torch.half)
    compiled = by_own_descriptors[2, 2](a, b, c, *c.shape, a.shape[1], 128, specialised)
    assert_uses(compiled, "tensormap.replace", *["setmaxnreg"] * specialised)
    assert_is_product(c, a, b.T)


@triton.jit
def add_rows(x, total, before):
    at = tl.arange(0, 1024)
    tl.store(before + at, tl.atomic_add(total + at, tl.load(x + at)))


@pytest.mark.parametrize("dtype", [torch.float, torch.half], ids=str)
def test_vector_atomics(dtype):
    x, total, before = small_integers(dtype, 3, 1024)
    first = total.clone()
    assert_uses(add_rows[1,](x, total, before), ".add.v4" if dtype is torch.float else ".noftz.v8")
    assert torch.equal(total, first + x)
    assert torch.equal(before, first)


@triton.jit
def convert(x, out):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty))


@pytest.mark.parametrize("wide", [torch.half, torch.float], ids=str)
@pytest.mark.parametrize("narrow", FP8, ids=str)
def test_every_half_to_fp8_and_back(wide, narrow):
    x = torch.arange(1 << 16).short().view(torch.half).to(wide)
    due = x.float().clamp(torch.finfo(narrow).min, torch.finfo(narrow).max).to(narrow).to(wide)
    there, back = torch.empty_like(x, dtype=narrow, device="cuda"), torch.empty_like(x).cuda()
    assert_uses(convert[128,](x.cuda(), there), "cvt.rn.satfinite")
    convert[128,](there, back)
    torch.testing.assert_close(back.cpu(), due, rtol=0, atol=0, equal_nan=True)


@triton.jit
def attention(q, k, v, out, n, D: tl.constexpr, SPECIALISED: tl.constexpr):
    q = tl.make_tensor_descriptor(q, [n, D], [D, 1], [128, D])
    k = tl.make_tensor_descriptor(k, [n, D], [D, 1], [64, D])
    v = tl.make_tensor_descriptor(v, [n, D], [D, 1], [64, D])
    out = tl.make_tensor_descriptor(out, [n, D], [D, 1], [128, D])
    first = tl.program_id(0) * 128
    queries = q.load([first, 0])
    top, weight = tl.full((128,), -1e30, tl.float32), tl.zeros((128,), tl.float32)
    total = tl.zeros((128, D), tl.float32)
    for start in tl.range(0, n, 64, warp_specialize=SPECIALISED):
        scores = tl.dot(queries, k.load([start, 0]).T) * D**-0.5
        higher = tl.maximum(top, tl.max(scores, 1))
        shares, fade = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        total = tl.dot(shares.to(queries.dtype), v.load([start, 0]), total * fade[:, None])
        top, weight = higher, weight * fade + tl.sum(shares, 1)
    out.store([first, 0], (total / weight[:, None]).to(queries.dtype))


@pytest.mark.parametrize(("size", "specialised"), [(64, False), (128, False), (64, True)])
def test_attention(size, specialised):
    q, k, v = torch.randn(3, 320, size, generator=torch.Generator().manual_seed(0)).half()

    def kernel(q, k, v):
        out = torch.empty_like(q)
        compiled = attention[3,](q, k, v, out, len(q), size, specialised, num_stages=2)
        assert_uses(compiled, "wgmma", *["setmaxnreg"] * specialised)
        return out

    def reference(q, k, v):
        return (q @ k.T * size**-0.5).softmax(1) @ v

    assert_matches(kernel, reference, q.cuda(), k.cuda(), v.cuda())
