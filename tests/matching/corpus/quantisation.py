"""To and from int8, int4 and FP8."""

from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    chunked_mm,
    exact,
    narrow_mm,
    nearest,
    rounding,
    serial_mm,
    serial_sum,
    tree_sum,
    truncated,
)
from .problem import BF16, FP16, FP32, Problem, case

FP8 = torch.float8_e4m3fn


def to_int8(x):
    return x.round().clamp(-128, 127).to(torch.int8)


@case(FP16)
def int8_per_token(draw):
    def reference(x):
        scale = x.float().abs().amax(dim=-1, keepdim=True) / 127
        return torch.round(x.float() / scale).clamp(-128, 127).to(torch.int8), scale

    def kernel(x, reciprocal=False, convert=to_int8, levels=127):
        top = x.float().abs().amax(-1, keepdim=True)
        scale = top * (1 / levels) if reciprocal else top / levels
        return convert(x.float() * (levels / top) if reciprocal else x.float() / scale), scale

    return (
        Problem(reference, draw.normal(32, 512))
        .right(divides=kernel, reciprocal=partial(kernel, reciprocal=True))
        .buggy(
            truncates=partial(kernel, convert=lambda x: x.to(torch.int8)),
            scale_by_127_5=partial(kernel, levels=127.5),
            fp16_quotient=partial(kernel, convert=lambda x: to_int8(x.half())),
        )
    )


@case(BF16)
def fp8_per_group(draw):
    def reference(x):
        groups = x.float().view(len(x), -1, 128)
        scale = groups.abs().amax(dim=-1, keepdim=True).clamp(min=1e-4) / 448
        return (groups / scale).clamp(-448, 448).to(FP8).view(x.shape), scale.squeeze(-1)

    def kernel(x, reciprocal=False, store=nearest, seen=128, r=exact):
        groups = x.float().unflatten(-1, (-1, 128))
        top = groups[..., :seen].abs().amax(-1, keepdim=True).clamp_min(1e-4)
        scale = r(top * (1 / 448) if reciprocal else top / 448)
        scaled = groups * scale.reciprocal() if reciprocal else groups / scale
        return store(scaled.clamp(-448, 448).flatten(1), FP8), scale[..., 0]

    return (
        Problem(reference, draw.outliers(64, 512))
        .right(divides=kernel, reciprocal=partial(kernel, reciprocal=True))
        .buggy(
            truncates=partial(kernel, store=truncated),
            maximum_misses_tail=partial(kernel, seen=120),
            bf16_scale=partial(kernel, r=rounding(BF16)),
        )
    )


@case(FP32)
def rms_norm_to_int8(draw):
    def reference(x, weight, scale):
        y = F.rms_norm(x, weight.shape, weight, 1e-6)
        return (y / scale).round().clamp(-128, 127).to(torch.int8)

    def kernel(x, weight, scale, total=tree_sum, count=512, convert=to_int8):
        return convert(x * (total(x * x) / count + 1e-6).rsqrt() * (weight / scale))

    return (
        Problem(reference, draw.normal(48, 512), draw.gain(512), torch.tensor(0.028))
        .right(tree=kernel, serial=partial(kernel, total=serial_sum))
        .buggy(
            n_minus_1=partial(kernel, count=511),
            wraps=partial(kernel, convert=lambda x: x.round().int().to(torch.int8)),
            adds_half_and_truncates=partial(kernel, convert=lambda x: to_int8((x + 0.5).trunc())),
        )
    )


@case(FP16)
def int8_matmul(draw):
    def reference(a, b, a_scale, b_scale, bias):
        return ((a.float() @ b.float().T) * a_scale[:, None] * b_scale + bias).to(bias.dtype)

    def kernel(a, b, a_scale, b_scale, bias, r=exact, store=nearest, terms=None):
        product = (a[:, :terms].int() @ b[:, :terms].int().T).float()
        return store(product * r(a_scale[:, None] * b_scale) + bias, bias.dtype)

    def scales_first(a, b, a_scale, b_scale, bias):
        return (serial_mm(a * a_scale[:, None], b.T * b_scale) + bias).to(bias.dtype)

    a, b = (to_int8(draw.normal(rows, 257, std=35, dtype=FP32)) for rows in (32, 64))
    scales = (draw.uniform(n, low=2e-4, high=4e-3, dtype=FP32) for n in (32, 64))
    return (
        Problem(reference, a, b, *scales, draw.normal(64, std=0.02))
        .right(int32=kernel, scales_first=scales_first)
        .buggy(
            subnormal_fp16_scale=partial(kernel, r=rounding(FP16)),
            dropped_last=partial(kernel, terms=256),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def int4_weight_matmul(draw):
    def reference(x, packed, scales):
        codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1)
        weight = (codes.to(x.dtype) - 8) * scales.repeat_interleave(64, dim=1)
        return x @ weight.T

    def kernel(x, packed, scales, r=exact, mm=torch.matmul, late=0, store=nearest):
        k = torch.arange(x.shape[-1])
        codes = (packed[:, k // 2] >> (k % 2 * 4)) & 15
        weight = r((codes - 8) * scales.float()[:, (k - late).clamp_min(0) // 64])
        return store(mm(x.float(), weight.T), x.dtype)

    packed = draw.integers(64, 256, high=256, dtype=torch.uint8)
    return (
        Problem(reference, draw.normal(16, 512), packed, draw.uniform(64, 8, low=0.009, high=0.011))
        .right(fused=kernel, rounded=partial(kernel, r=rounding(FP16), mm=chunked_mm(16)))
        .buggy(
            group_off_by_one=partial(kernel, late=1),
            fp16_accumulator=partial(kernel, mm=narrow_mm(FP16, step=2)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(BF16)
def fp8_block_matmul(draw):
    def reference(a, b, a_scale, b_scale):
        a = a.float() * a_scale.repeat_interleave(128, dim=1)
        b = b.float() * b_scale.repeat_interleave(128, dim=1)
        return (a @ b.T).to(torch.bfloat16)

    def kernel(a, b, a_scale, b_scale, mm=torch.matmul, stale=False, store=nearest):
        held = 0
        for n, (left, right) in enumerate(zip(a.split(128, 1), b.split(128, 1), strict=True)):
            block = min(n, 2) if stale else n
            held = (
                held + mm(left.float(), right.float().T) * a_scale[:, n, None] * b_scale[:, block]
            )
        return store(held, BF16)

    a, b = (draw.normal(n, 512, std=100, dtype=FP32).clamp(-448, 448).to(FP8) for n in (32, 48))
    scales = (draw.uniform(n, 4, low=2e-3, high=2.2e-3, dtype=FP32) for n in (32, 48))
    return (
        Problem(reference, a, b, *scales)
        .right(by_block=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            stale_last_scale=partial(kernel, stale=True),
            bf16_accumulator=partial(kernel, mm=narrow_mm(BF16, step=1)),
            truncates=partial(kernel, store=truncated),
        )
    )
