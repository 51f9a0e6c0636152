"""Rotary position embeddings."""

import math
from functools import partial

import torch

from .arithmetic import (
    exact,
    nearest,
    rounding,
    truncated,
    up,
)
from .problem import BF16, FP16, FP32, Problem, case


def angles(length, size, base=10000.0):
    return torch.outer(torch.arange(length).float(), base ** (-torch.arange(0, size, 2) / size))


def rotate_half(x):
    first, second = x.chunk(2, dim=-1)
    return torch.cat((-second, first), dim=-1)


@case(BF16)
def rope_eager(draw):
    def reference(q, k, cos, sin):
        return q * cos + rotate_half(q) * sin, k * cos + rotate_half(k) * sin

    def kernel(q, k, cos, sin, r=exact, pairs=32, last=None, store=nearest):
        rows = torch.arange(len(cos)).clamp(max=last or len(cos))
        turned = torch.arange(64) % 32 < pairs
        cos, sin = torch.where(turned, cos[rows], 1), torch.where(turned, sin[rows], 0)
        return tuple(store(r(x * cos) + r(rotate_half(x) * sin), q.dtype) for x in up(q, k))

    table = angles(1024, 64)[-48:].repeat(1, 2)
    args = (
        draw.normal(4, 48, 64),
        draw.normal(2, 48, 64),
        table.cos().to(BF16),
        table.sin().to(BF16),
    )
    return (
        Problem(reference, *args)
        .right(fused=kernel, every_rounding=partial(kernel, r=rounding(BF16)))
        .buggy(
            slowest_pair_unturned=partial(kernel, pairs=31),
            last_position_clamped=partial(kernel, last=46),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def rope_complex(draw):
    def reference(x, angles):
        turns = torch.polar(torch.ones_like(angles), angles)
        pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * turns[:, None]).flatten(-2).type_as(x)

    def kernel(x, angles, angle=exact, table=exact, store=nearest):
        cos, sin = table(angle(angles).cos())[:, None], table(angle(angles).sin())[:, None]
        a, b = up(x[..., ::2], x[..., 1::2])
        pair = a * cos - b * sin, a * sin + b * cos
        return store(torch.stack(pair, -1).flatten(-2), x.dtype)

    def fused_multiply_add(x, angles):
        cos, sin = angles.cos()[:, None], angles.sin()[:, None]
        a, b = up(x[..., ::2], x[..., 1::2])
        pair = a.double() * cos - b * sin, a.double() * sin + b * cos
        return torch.stack(pair, -1).flatten(-2).float().to(x.dtype)

    return (
        Problem(reference, draw.normal(48, 4, 64), angles(48, 64))
        .right(two_products=kernel, fused_multiply_add=fused_multiply_add)
        .buggy(
            fp16_angles=partial(kernel, angle=rounding(FP16)),
            bf16_table=partial(kernel, table=rounding(BF16)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP32)
def rope_from_positions(draw):
    def reference(x, positions):
        size = x.shape[-1]
        frequencies = 1.0 / (10000 ** (torch.arange(0, size, 2).float() / size))
        table = torch.outer(positions.float(), frequencies).repeat(1, 2)
        return x * table.cos() + rotate_half(x) * table.sin()

    def kernel(x, positions, by_exp2=False, r=exact, table=exact, turn=None):
        exponents = torch.arange(0, 64, 2) / -64
        frequencies = torch.exp2(exponents * math.log2(10000)) if by_exp2 else 10000**exponents
        angle = (positions[:, None] * r(frequencies)).repeat(1, 2)
        angle = angle % turn if turn else angle
        return x * table(angle.cos()) + rotate_half(x) * table(angle.sin())

    return (
        Problem(reference, draw.normal(4, 48, 64), draw.integers(48, high=512))
        .right(power=kernel, exp2=partial(kernel, by_exp2=True))
        .buggy(
            fp16_frequencies=partial(kernel, r=rounding(FP16)),
            bf16_table=partial(kernel, table=rounding(BF16)),
            short_pi=partial(kernel, turn=2 * 3.1416),
        )
    )
