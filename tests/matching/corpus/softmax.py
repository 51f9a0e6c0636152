"""Softmax and its relatives."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    LOG2E,
    differentiable,
    exact,
    fast_exp,
    fast_log,
    max_and_sum,
    narrow_sum,
    nearest,
    online_max_and_sum,
    rounding,
    serial_sum,
    short_sum,
    tree_sum,
    truncated,
)
from .problem import BF16, FP16, FP32, Problem, case


def zero_padded(count):
    """The lanes past the row's end load 0 where they should load -inf."""
    return lambda x: online_max_and_sum(F.pad(x, (0, count)))


def softmax(x, statistics=online_max_and_sum, store=nearest):
    top, total = statistics(x.float())
    return store(fast_exp(x.float() - top) * total.reciprocal(), x.dtype)


@case(BF16)
def wide_softmax(draw):
    return (
        Problem(lambda x: torch.softmax(x, dim=-1), draw.uniform(8, 4000))
        .right(online=softmax, serial=partial(softmax, statistics=max_and_sum(serial_sum)))
        .buggy(
            zero_padding=partial(softmax, statistics=zero_padded(96)),
            bf16_accumulator=partial(softmax, statistics=max_and_sum(narrow_sum(BF16, lanes=8))),
            truncates=partial(softmax, store=truncated),
        )
    )


@case(FP32)
def softmax_by_hand(draw):
    def reference(x, temperature):
        x = x / temperature
        e = torch.exp(x - x.max(dim=-1, keepdim=True).values)
        return e / e.sum(dim=-1, keepdim=True)

    def kernel(x, temperature, total=serial_sum, log2e=LOG2E, eps=0.0, r=exact):
        x = x * (log2e / temperature)
        e = torch.exp2(x - x.amax(-1, keepdim=True))
        return r(e) / (total(e) + eps)

    return (
        Problem(reference, draw.normal(32, 500, std=2), temperature=0.7)
        .right(online=lambda x, temperature: softmax(x / temperature), serial_exp2=kernel)
        .buggy(
            short_log2e=partial(kernel, log2e=1.4425),
            fp16_exponentials=partial(kernel, r=rounding(FP16)),
            eps_in_sum=partial(kernel, eps=1e-4),
        )
    )


@case(FP16)
def log_softmax(draw):
    def kernel(x, statistics=online_max_and_sum, store=nearest):
        top, total = statistics(x.float())
        return store(x.float() - top - fast_log(total), x.dtype)

    return (
        Problem(lambda x: F.log_softmax(x, dim=-1), draw.normal(16, 2000))
        .right(online=kernel, serial=partial(kernel, statistics=max_and_sum(serial_sum)))
        .buggy(
            zero_padding=partial(kernel, statistics=zero_padded(48)),
            fp16_accumulator=partial(kernel, statistics=max_and_sum(narrow_sum(FP16))),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def masked_softmax(draw):
    def reference(x, lengths):
        padding = torch.arange(x.shape[-1]) >= lengths[:, None]
        scores = (x * 0.3).masked_fill(padding, float("-inf"))
        return F.softmax(scores, dim=-1, dtype=torch.float32).to(x.dtype)

    def kernel(x, lengths, r=exact, extra=0, fill=-math.inf, statistics=online_max_and_sum):
        kept = torch.arange(x.shape[-1]) < lengths[:, None] + extra
        return softmax(torch.where(kept, r(x.float() * 0.3), fill), statistics).to(x.dtype)

    return (
        Problem(reference, draw.normal(32, 512, std=2), draw.integers(32, low=300, high=512))
        .right(
            online=kernel,
            serial_rounded=partial(kernel, r=rounding(FP16), statistics=max_and_sum(serial_sum)),
        )
        .buggy(
            mask_off_by_one=partial(kernel, extra=1),
            weak_mask=partial(kernel, fill=-5),
            stale_maximum=partial(kernel, statistics=partial(online_max_and_sum, stale=0.1)),
        )
    )


@case(FP32)
def logsumexp(draw):
    def kernel(x, statistics=online_max_and_sum):
        top, total = statistics(x)
        return (top + fast_log(total))[:, 0]

    return (
        Problem(lambda x: torch.logsumexp(x, dim=-1), draw.normal(48, 1001, mean=5))
        .right(online=kernel, serial=partial(kernel, statistics=max_and_sum(serial_sum)))
        .buggy(
            zero_padding=partial(kernel, statistics=zero_padded(23)),
            dropped_last=partial(kernel, statistics=max_and_sum(short_sum(1))),
            fp16_accumulator=partial(kernel, statistics=max_and_sum(narrow_sum(FP16, lanes=32))),
        )
    )


@case(FP32)
def softmax_grad(draw):
    def kernel(statistics=online_max_and_sum, total=tree_sum, saved=exact):
        def forward(x):
            y = softmax(x, statistics)
            return y, (saved(y),)

        return differentiable(forward, lambda dy, y: y * (dy - total(dy * y)))

    return (
        Problem(lambda x: x.softmax(-1), draw.normal(32, 321), grad=True)
        .right(online=kernel(), serial=kernel(max_and_sum(serial_sum), serial_sum))
        .buggy(
            fp16_saved_output=kernel(saved=rounding(FP16)),
            dropped_last_backward=kernel(total=short_sum(1)),
            bf16_accumulator_backward=kernel(total=narrow_sum(BF16, lanes=32)),
        )
    )
