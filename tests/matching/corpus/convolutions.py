"""Convolutions and pooling."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    exact,
    fast_silu,
    narrow_mm,
    nearest,
    rounded_mm,
    rounding,
    serial_mm,
    serial_sum,
    tf32_mm,
    tree_sum,
    truncated,
    up,
)
from .problem import BF16, FP16, FP32, Problem, case


def by_columns(x, weight, bias, stride=1, mode="constant", mm=torch.matmul, r=exact):
    """A 3×3 convolution with a padding of 1, as a matrix product."""
    x, weight, bias = up(x, weight, bias)
    columns = F.unfold(F.pad(x, (1, 1, 1, 1), mode), 3, stride=stride)
    side = (x.shape[-1] - 1) // stride + 1
    return (mm(weight.flatten(1), columns) + r(bias)[:, None]).unflatten(-1, (side, side))


@case(FP32)
def conv2d_relu(draw):
    def reference(x, weight, bias):
        return F.relu(F.conv2d(x, weight, bias, padding=1))

    def kernel(x, weight, bias, **options):
        return by_columns(x, weight, bias, **options).relu()

    return (
        Problem(reference, draw.normal(2, 8, 14, 14), draw.weight(16, 8, 3, 3), draw.normal(16))
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            tf32=partial(kernel, mm=tf32_mm),
            fp16_bias=partial(kernel, r=rounding(FP16)),
            clamped_border=partial(kernel, mode="replicate"),
        )
    )


@case(FP16)
def strided_conv2d(draw):
    def reference(x, weight, bias):
        return F.conv2d(x, weight, bias, stride=2, padding=1)

    def kernel(x, weight, bias, mm=torch.matmul, store=nearest):
        return store(by_columns(x, weight, bias, stride=2, mm=mm), x.dtype)

    args = draw.uniform(2, 32, 15, 15), draw.weight(16, 32, 3, 3), draw.normal(16, std=0.1)
    return (
        Problem(reference, *args)
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            fp16_accumulator=partial(kernel, mm=narrow_mm(FP16, step=1)),
            bf16_operands=partial(kernel, mm=rounded_mm(rounding(BF16))),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(BF16)
def causal_conv1d_silu(draw):
    def reference(x, weight, bias):
        y = F.conv1d(x, weight[:, None], bias, padding=3, groups=x.shape[1])
        return F.silu(y[..., : x.shape[-1]])

    def kernel(x, weight, bias, total=tree_sum, r=exact, mode="constant", halo=3, store=nearest):
        taps = F.pad(x.float(), (3, 0), mode).unfold(-1, 4, 1) * weight[:, None]
        if halo < 3:
            taps[:, :, 64, 0] = 0
        return store(fast_silu(r(total(taps)[..., 0] + bias[:, None])), x.dtype)

    args = draw.normal(2, 32, 128), draw.weight(32, 4), draw.normal(32, std=0.1)
    return (
        Problem(reference, *args)
        .right(fused=kernel, serial_rounded=partial(kernel, total=serial_sum, r=rounding(BF16)))
        .buggy(
            short_halo=partial(kernel, halo=2),
            clamped_start=partial(kernel, mode="replicate"),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def average_pool(draw):
    def reference(x):
        return F.avg_pool2d(x, 5, stride=2, padding=2, count_include_pad=False)

    def windows(x, mode="constant"):
        return F.pad(x, (2, 2, 2, 2), mode).unfold(2, 5, 2).unfold(3, 5, 2).flatten(-2)

    def kernel(x, total=tree_sum, r=exact, store=nearest):
        counts = tree_sum(windows(torch.ones(1, 1, *x.shape[2:])))
        return store((total(windows(x.float())) * r(1 / counts))[..., 0], x.dtype)

    return (
        Problem(reference, draw.uniform(2, 8, 24, 24))
        .right(tree=kernel, serial=partial(kernel, total=serial_sum))
        .buggy(
            clamped_border=lambda x: windows(x.float(), "replicate").mean(-1).to(x.dtype),
            bf16_reciprocal=partial(kernel, r=rounding(BF16)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP32)
def conv_max_pool(draw):
    def reference(x, weight, bias):
        y = F.conv2d(x, weight, bias, padding=1)
        return F.max_pool2d(y, 3, stride=2, padding=1, return_indices=True)

    def kernel(x, weight, bias, mm=torch.matmul, fill=-math.inf, compared=exact):
        def windows(image, fill):
            padded = F.pad(image, (1, 1, 1, 1), value=fill)
            return padded.unfold(2, 3, 2).unfold(3, 3, 2).flatten(-2)

        y = by_columns(x, weight, bias, mm=mm)
        places = torch.arange(y[0, 0].numel()).view(y.shape[2:]).expand_as(y)
        best = compared(windows(y, fill)).argmax(-1, keepdim=True)
        return windows(y, fill).gather(-1, best)[..., 0], windows(places, 0).gather(-1, best)[
            ..., 0
        ]

    args = draw.normal(2, 4, 20, 20), draw.weight(16, 4, 3, 3), draw.normal(16, std=0.3)
    return (
        Problem(reference, *args)
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            zero_padding=partial(kernel, fill=0),
            compares_in_bf16=partial(kernel, compared=rounding(BF16)),
            tf32=partial(kernel, mm=tf32_mm),
        )
    )
