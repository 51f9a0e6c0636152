"""MLPs and a whole transformer block."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from .arithmetic import (
    chunked_mm,
    erf_gelu,
    exact,
    fast_silu,
    narrow_mm,
    quick_gelu,
    rounded_mm,
    rounding,
    serial_mm,
    serial_sum,
    short_mm,
    tanh_gelu,
    tf32_mm,
    up,
)
from .attention import band, flash
from .norms import two_pass, unbiased, welford
from .problem import BF16, FP16, FP32, Problem, case


@case(FP32)
def gelu_mlp(draw):
    def reference(x, w1, b1, w2, b2):
        return F.linear(F.gelu(F.linear(x, w1, b1)), w2, b2)

    def kernel(x, w1, b1, w2, b2, mm=torch.matmul, gelu=erf_gelu, hidden=exact):
        return mm(hidden(gelu(mm(x, w1.T) + b1)), w2.T) + b2

    first = draw.weight(256, 64), draw.normal(256, std=0.1)
    second = draw.weight(64, 256), draw.normal(64, std=0.1)
    return (
        Problem(reference, draw.normal(32, 64), *first, *second)
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            tanh_for_erf=partial(kernel, gelu=tanh_gelu),
            tf32=partial(kernel, mm=tf32_mm),
            fp16_hidden=partial(kernel, hidden=rounding(FP16)),
        )
    )


@case(BF16)
def swiglu_mlp(draw):
    def reference(x, gate, value, down):
        return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, value), down)

    def kernel(x, gate, value, down, r=exact, mm=torch.matmul, silu=fast_silu):
        x, gate, value, down = up(x, gate, value, down)
        hidden = r(r(silu(r(x @ gate.T))) * r(x @ value.T))
        return mm(hidden, down.T).to(BF16)

    weights = draw.weight(513, 64), draw.weight(513, 64), draw.weight(64, 513)
    return (
        Problem(reference, draw.normal(24, 64), *weights)
        .right(fused=kernel, every_rounding=partial(kernel, r=rounding(BF16), mm=chunked_mm(32)))
        .buggy(
            dropped_last=partial(kernel, mm=short_mm(1)),
            bf16_accumulator=partial(kernel, mm=narrow_mm(BF16, step=1)),
            hard_swish=partial(kernel, silu=F.hardswish),
        )
    )


class Block(nn.Module):
    def __init__(self, size, heads):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(size), nn.LayerNorm(size)
        self.qkv, self.out = nn.Linear(size, 3 * size), nn.Linear(size, size)
        self.mlp = nn.Sequential(nn.Linear(size, 4 * size), nn.GELU(), nn.Linear(4 * size, size))

    def forward(self, x):
        batch, length, size = x.shape
        qkv = self.qkv(self.norm1(x)).view(batch, length, 3, self.heads, -1)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, size))
        return x + self.mlp(self.norm2(x))


def seeded_block(draw):
    block = Block(64, heads=2).to(draw.dtype).requires_grad_(False)
    for name, parameter in block.named_parameters():
        if name.endswith("bias"):
            parameter.copy_(draw.normal(len(parameter), std=0.1))
        else:
            parameter.copy_(draw.gain(64) if "norm" in name else draw.weight(*parameter.shape))
    return block.requires_grad_(True).eval()


@case(FP32, FP16, BF16)
def transformer_block(draw):
    block = seeded_block(draw)
    weights = {name: it.detach().float().clone() for name, it in block.named_parameters()}

    def kernel(x, r=exact, mm=torch.matmul, moments=welford, eps=1e-5, gelu=erf_gelu, **attention):
        def linear(h, name):
            return r(mm(h, weights[f"{name}.weight"].T) + weights[f"{name}.bias"])

        def norm(h, name):
            mean, variance = moments(h)
            h = (h - mean) * (variance + eps).rsqrt()
            return r(h * weights[f"{name}.weight"] + weights[f"{name}.bias"])

        h = x.float()
        q, k, v = linear(norm(h, "norm1"), "qkv").unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = r(flash(q, k, v, **{"mask": band(40), "p": r, **attention})[0])
        h = r(h + linear(mixed.transpose(1, 2).flatten(2), "out"))
        return (h + linear(r(gelu(linear(norm(h, "norm2"), "mlp.0"))), "mlp.2")).to(x.dtype)

    leaking = band(40)
    leaking[7, 8] = True
    wrong = {
        FP32: {
            "tanh_for_erf": partial(kernel, gelu=tanh_gelu),
            "tf32": partial(kernel, mm=tf32_mm),
            "other_eps": partial(kernel, eps=1e-6),
        },
        FP16: {
            "n_minus_1": partial(kernel, moments=unbiased),
            "sigmoid_gelu": partial(kernel, gelu=quick_gelu),
            "bf16_operands": partial(kernel, mm=rounded_mm(rounding(BF16))),
        },
        BF16: {
            "leaks_at_tile_edge": partial(kernel, mask=leaking),
            "scale_of_whole_width": partial(kernel, scale=64**-0.5),
            "bf16_accumulator": partial(kernel, mm=narrow_mm(BF16, step=1)),
        },
    }
    rounded = partial(kernel, r=rounding(draw.dtype), mm=serial_mm, moments=two_pass(serial_sum))
    return (
        Problem(block, draw.normal(1, 40, 64, std=0.3))
        .right(fused=kernel, every_rounding=rounded)
        .buggy(**wrong[draw.dtype])
    )
