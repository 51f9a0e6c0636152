"""Matrix products with their epilogues."""

from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    chunked_mm,
    differentiable,
    erf_gelu,
    exact,
    fast_silu,
    narrow_mm,
    nearest,
    quick_gelu,
    rounded_mm,
    rounding,
    serial_mm,
    serial_sum,
    short_mm,
    short_sum,
    tf32_mm,
    tree_sum,
    truncated,
    up,
)
from .problem import BF16, FP16, FP32, Problem, case


@case(FP32)
def matmul_positive(draw):
    return (
        Problem(torch.matmul, draw.uniform(48, 257), draw.uniform(257, 40))
        .right(split=chunked_mm(64), serial=serial_mm)
        .buggy(
            tf32=tf32_mm,
            dropped_last=short_mm(1),
            fp16_partial_sums=narrow_mm(FP16, step=128),
        )
    )


@case(FP32)
def matmul_with_tf32_allowed(draw):
    return (
        Problem(torch.bmm, draw.normal(2, 32, 513), draw.normal(2, 513, 32), tf32=True)
        .right(tf32=tf32_mm, serial=serial_mm)
        .buggy(
            bf16_operands=rounded_mm(rounding(BF16)),
            dropped_last=short_mm(1),
            fp16_accumulator=narrow_mm(FP16, step=2),
        )
    )


@case(FP16)
def linear_gelu(draw):
    def kernel(x, weight, bias, mm=torch.matmul, r=exact, gelu=erf_gelu, store=nearest):
        return store(gelu(r(mm(x.float(), weight.float().T) + bias)), x.dtype)

    args = draw.normal(48, 384), draw.weight(96, 384), draw.normal(96, std=0.1)
    return (
        Problem(lambda x, weight, bias: F.gelu(F.linear(x, weight, bias)), *args)
        .right(fused=kernel, serial_rounded=partial(kernel, mm=serial_mm, r=rounding(FP16)))
        .buggy(
            sigmoid_gelu=partial(kernel, gelu=quick_gelu),
            fp16_accumulator=partial(kernel, mm=narrow_mm(FP16, step=2)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(BF16)
def matmul_silu(draw):
    def kernel(x, w, mm=torch.matmul, r=exact, store=nearest):
        return store(fast_silu(r(mm(*up(x, w)))), x.dtype)

    return (
        Problem(lambda x, w: F.silu(x @ w), draw.normal(32, 1025), draw.weight(64, 1025).T)
        .right(fused=kernel, split_rounded=partial(kernel, mm=chunked_mm(16), r=rounding(BF16)))
        .buggy(
            bf16_accumulator=partial(kernel, mm=narrow_mm(BF16, step=8)),
            dropped_last=partial(kernel, mm=short_mm(1)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def addmm_out(draw):
    def reference(c, a, b, out):
        torch.addmm(c, a, b, beta=0.5, alpha=0.3, out=out)

    def kernel(c, a, b, out, mm=torch.matmul, alpha=0.3, beta=0.5):
        out.copy_(alpha * mm(*up(a, b)) + beta * c.float())

    args = draw.uniform(40, 48), draw.uniform(40, 512), draw.uniform(512, 48)
    return (
        Problem(reference, *args, torch.zeros(40, 48, dtype=FP16))
        .right(fused=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            alpha_scales_c=partial(kernel, beta=0.5 * 0.3),
            bf16_alpha=partial(kernel, alpha=0.30078125),
            fp16_accumulator=partial(kernel, mm=narrow_mm(FP16, step=4)),
        )
    )


@case(BF16)
def lora(draw):
    def reference(x, weight, a, b):
        return x @ weight.T + (x @ a.T) @ b.T * 2.0

    def kernel(x, weight, a, b, r=exact, mm=torch.matmul, rank=16, scale=2.0):
        x, weight, a, b = up(x, weight, a, b)
        low = r(r(x @ a[:rank].T) @ b[:, :rank].T)
        return (r(mm(x, weight.T)) + low * scale).to(BF16)

    args = draw.normal(32, 512), draw.weight(64, 512), draw.weight(16, 512)
    return (
        Problem(reference, *args, draw.normal(64, 16, std=0.01))
        .right(fused=kernel, every_rounding=partial(kernel, r=rounding(BF16), mm=chunked_mm(32)))
        .buggy(
            dropped_last_rank=partial(kernel, rank=15),
            wrong_scale=partial(kernel, scale=2**0.5),
            bf16_accumulator=partial(kernel, mm=narrow_mm(BF16, step=2)),
        )
    )


@case(FP32)
def linear_tanh_grad(draw):
    def kernel(mm=torch.matmul, for_weight=None, total=tree_sum, saved=exact):
        def forward(x, weight, bias):
            y = (mm(x, weight.T) + bias).tanh()
            return y, (x, weight, saved(y))

        def backward(dy, x, weight, y):
            dz = dy * (1 - y * y)
            return mm(dz, weight), (for_weight or mm)(dz.T, x), total(dz.T)[:, 0]

        return differentiable(forward, backward)

    args = draw.normal(65, 96), draw.weight(48, 96), draw.normal(48, std=0.1)
    return (
        Problem(lambda x, weight, bias: torch.tanh(F.linear(x, weight, bias)), *args, grad=True)
        .right(product=kernel(), serial=kernel(serial_mm, total=serial_sum))
        .buggy(
            tf32_weight_gradient=kernel(for_weight=tf32_mm),
            bias_misses_last_row=kernel(total=short_sum(1)),
            fp16_saved_output=kernel(saved=rounding(FP16)),
        )
    )
