import triton
import triton.language as tl


@triton.jit
def double_kernel(x, out, n, beyond, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n + beyond)  # the load
    tl.store(out + at, values * 2, mask=at < n)  # the store


def double(x, out, n=None, beyond=0):
    n = x.numel() if n is None else n
    double_kernel[(triton.cdiv(n, 128),)](x, out, n, beyond, 128)  # the launch
    return out


@triton.autotune(
    [triton.Config({"TILE": tile}, num_warps=warps) for tile in (16, 32) for warps in (2, 4)], ["n"]
)
@triton.jit
def product_kernel(a, b, out, n, TILE: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, TILE):
        inner = start + tl.arange(0, TILE)
        total += tl.dot(
            tl.load(a + rows * n + inner[None, :]), tl.load(b + inner[:, None] * n + columns)
        )
    tl.store(out + rows * n + columns, total)
