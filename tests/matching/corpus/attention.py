"""Attention, by hand and by SDPA."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    LN2,
    LOG2E,
    differentiable,
    exact,
    fast_exp,
    max_and_sum,
    nearest,
    rounding,
    serial_mm,
    serial_sum,
    short_sum,
    tf32_mm,
    tree_sum,
    truncated,
    up,
)
from .problem import BF16, FP16, FP32, Problem, case


def band(length, window=None):
    distance = torch.arange(length)[:, None] - torch.arange(length)
    return (distance >= 0) & (distance < (window or length))


def flash(q, k, v, mask=None, scale=None, mm=torch.matmul, p=None, stale=0.0, scores=exact):
    """Online softmax by exp2, with P rounded to the inputs' type. Gives the logsumexp too."""
    p = p or rounding(q.dtype)
    q, k, v = up(q, k, v)
    s = scores(mm(q, k.mT) * (scale or q.shape[-1] ** -0.5)) * LOG2E
    s = s if mask is None else s.masked_fill(~mask, -math.inf)
    top, total, held = torch.full_like(s[..., :1], -1e30), 0, 0
    for part, values in zip(s.split(32, -1), v.split(32, -2), strict=True):
        new = torch.maximum(top, part.amax(-1, keepdim=True))
        weights, rescale = torch.exp2(part - new), torch.exp2(top - new)
        total = total * torch.where(new - top < stale, 1, rescale) + tree_sum(weights)
        top, held = new, held * rescale + mm(p(weights), values)
    return held / total, (top + total.log2())[..., 0] * LN2


def materialised(q, k, v, mask=None, r=exact):
    """Sequential sums over the whole matrix of scores."""
    q, k, v = up(q, k, v)
    s = r(r(serial_mm(q, k.mT)) / math.sqrt(q.shape[-1]))
    s = s if mask is None else s.masked_fill(~mask, -math.inf)
    top, total = max_and_sum(serial_sum)(s)
    return serial_mm(r((s - top).exp() / total), v), (top + total.log())[..., 0]


def attend(q, k, v, method=flash, store=nearest, heads=None, **options):
    heads = torch.arange(q.shape[1]) // (q.shape[1] // k.shape[1]) if heads is None else heads
    return store(method(q, k[:, heads], v[:, heads], **options)[0], q.dtype)


def causal_by_hand(q, k, v):
    scores = q @ k.transpose(-2, -1) / math.sqrt(q.size(-1))
    future = torch.triu(torch.ones(q.size(-2), k.size(-2), dtype=torch.bool), diagonal=1)
    return torch.softmax(scores.masked_fill(future, float("-inf")), dim=-1) @ v


@case(FP32)
def causal_attention(draw):
    kernel = partial(attend, mask=band(80))
    return (
        Problem(causal_by_hand, *(draw.normal(1, 2, 80, 32) for _ in range(3)))
        .right(flash=kernel, materialised=partial(kernel, method=materialised))
        .buggy(
            tf32=partial(kernel, mm=tf32_mm),
            fp16_probabilities=partial(kernel, p=rounding(FP16)),
            short_scale=partial(kernel, scale=0.1768),
        )
    )


@case(FP16)
def causal_attention_eager(draw):
    kernel = partial(attend, mask=band(96))
    leaking = band(96)
    leaking[63, 64] = True
    return (
        Problem(causal_by_hand, *(draw.normal(1, 2, 96, 48) for _ in range(3)))
        .right(flash=kernel, every_rounding=partial(kernel, method=materialised, r=rounding(FP16)))
        .buggy(
            leaks_at_tile_edge=partial(kernel, mask=leaking),
            scale_of_n_minus_1=partial(kernel, scale=47**-0.5),
            stale_maximum=partial(kernel, stale=0.1),
        )
    )


@case(BF16)
def grouped_sdpa(draw):
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    kernel = partial(attend, mask=band(64))
    q, k, v = (draw.normal(1, heads, 64, 32) for heads in (4, 2, 2))
    return (
        Problem(reference, q, k, v)
        .right(flash=kernel, materialised=partial(kernel, method=materialised))
        .buggy(
            wrong_kv_head=partial(kernel, heads=torch.arange(4) % 2),
            fp8_probabilities=partial(kernel, p=rounding(torch.float8_e4m3fn)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def window_sdpa(draw):
    def reference(q, k, v):
        place = torch.arange(q.shape[-2])
        mask = (place[None] <= place[:, None]) & (place[:, None] - place[None] < 96)
        return F.scaled_dot_product_attention(q, k, v, attn_mask=mask)

    kernel = partial(attend, mask=band(128, 96))
    return (
        Problem(reference, *(draw.uniform(1, 2, 128, 32) for _ in range(3)))
        .right(flash=kernel, materialised=partial(kernel, method=materialised))
        .buggy(
            window_off_by_one=partial(kernel, mask=band(128, 97)),
            scale_of_padded_head=partial(kernel, scale=64**-0.5),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(BF16)
def decode_with_logsumexp(draw):
    def reference(q, k, v, lengths):
        scores = torch.einsum("bhd,bnd->bhn", q.float(), k.float()) * q.shape[-1] ** -0.5
        padding = torch.arange(k.shape[1]) >= lengths[:, None, None]
        scores = scores.masked_fill(padding, -torch.inf)
        out = torch.einsum("bhn,bnd->bhd", scores.softmax(-1), v.float())
        return out.to(q.dtype), scores.logsumexp(-1)

    def kernel(q, k, v, lengths, method=flash, extra=0, **options):
        mask = torch.arange(k.shape[1]) < lengths[:, None, None] + extra
        out, lse = method(q, k, v, mask, **options)
        return out.to(q.dtype), lse

    args = draw.normal(3, 8, 64), draw.normal(3, 256, 64), draw.normal(3, 256, 64, mean=0.5)
    return (
        Problem(reference, *args, draw.integers(3, low=150, high=256))
        .right(flash=kernel, materialised=partial(kernel, method=materialised))
        .buggy(
            misses_newest_token=partial(kernel, extra=-1),
            bf16_scores=partial(kernel, scores=rounding(BF16)),
            stale_maximum=partial(kernel, stale=0.2),
        )
    )


@case(FP16)
def attention_grad(draw):
    def reference(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    def kernel(method=flash, r=exact, saved=exact, total=tree_sum, seen=None):
        mask, scale = band(48), 32**-0.5

        def forward(q, k, v):
            out, lse = method(q, k, v, mask)
            return out.to(q.dtype), (q, k, v, out, saved(lse))

        def backward(dy, q, k, v, out, lse):
            q, k, v = up(q, k, v)
            p = fast_exp(q @ k.mT * scale - lse[..., None]).masked_fill(~mask, 0)
            ds = r(p * (dy @ v.mT - total(dy * r(out))))
            dk = ds[..., :seen, :].mT @ q[..., :seen, :]
            return tuple(it.to(FP16) for it in (ds @ k * scale, dk * scale, r(p).mT @ dy))

        return differentiable(forward, backward)

    return (
        Problem(reference, *(draw.normal(1, 2, 48, 32) for _ in range(3)), grad=True)
        .right(flash=kernel(r=rounding(FP16)), materialised=kernel(materialised, total=serial_sum))
        .buggy(
            bf16_saved_logsumexp=kernel(saved=rounding(BF16)),
            dk_misses_last_query=kernel(seen=47),
            delta_misses_last=kernel(total=short_sum(1)),
        )
    )
