"""Prefix sums and recurrences."""

from functools import partial

import numpy as np
import torch

from .arithmetic import exact, fast_exp, nearest, rounding, serial_scan, tf32_mm, truncated, up
from .problem import BF16, FP16, FP32, Problem, case


def chunked_scan(x, size=64, carried=exact, skipped=0):
    """The carry leaves out each chunk's last `skipped` elements."""
    carry, parts = torch.zeros_like(x[..., :1]), []
    for part in x.split(size, -1):
        parts.append(carry + serial_scan(part))
        carry = carried(parts[-1][..., -1 - skipped, None])
    return torch.cat(parts, -1)


@case(FP32)
def cumsum_positive(draw):
    def by_tf32_product(x):
        ones = torch.ones(x.shape[-1], x.shape[-1]).triu()
        return tf32_mm(x, ones)

    return (
        Problem(lambda x: torch.cumsum(x, dim=1), draw.uniform(16, 512))
        .right(serial=serial_scan, chunked=chunked_scan)
        .buggy(
            fp16_carry=partial(chunked_scan, carried=rounding(FP16)),
            exclusive_carry=partial(chunked_scan, size=256, skipped=1),
            tf32_product=by_tf32_product,
        )
    )


@case(FP16)
def reverse_cumsum(draw):
    def kernel(x, scan=chunked_scan, store=nearest):
        return store(scan(x.float().flip(-1)).flip(-1), x.dtype)

    return (
        Problem(lambda x: x.flip(-1).cumsum(-1).flip(-1), draw.normal(16, 1024, mean=0.2))
        .right(chunked=kernel, serial=partial(kernel, scan=serial_scan))
        .buggy(
            fp16_accumulator=partial(kernel, scan=lambda x: serial_scan(x.half()).float()),
            exclusive_carry=partial(kernel, scan=partial(chunked_scan, size=512, skipped=1)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP32)
def cumprod(draw):
    def serial(x):
        return torch.from_numpy(np.multiply.accumulate(x.numpy(), axis=-1))

    def chunked(x, carried=exact, skipped=0, load=exact):
        carry, parts = 1, []
        for part in load(x).split(32, -1):
            parts.append(carry * serial(part))
            carry = carried(parts[-1][:, -1 - skipped, None])
        return torch.cat(parts, -1)

    return (
        Problem(lambda x: torch.cumprod(x, dim=-1), draw.uniform(32, 256, low=0.995))
        .right(serial=serial, chunked=chunked)
        .buggy(
            fp16_carry=partial(chunked, carried=rounding(FP16)),
            exclusive_carry=partial(chunked, skipped=1),
            fp16_factors=partial(chunked, load=rounding(FP16)),
        )
    )


@case(FP32)
def linear_recurrence(draw):
    def reference(a, b):
        h, states = torch.zeros_like(b[0]), []
        for t in range(len(b)):
            h = a[t] * h + b[t]
            states.append(h)
        return torch.stack(states)

    def serial(a, b, state=exact):
        states = b.clone()
        for t in range(1, len(b)):
            states[t] = torch.addcmul(b[t], a[t], state(states[t - 1]))
        return states

    def doubling(a, b, reach=64, decay=exact):
        a, b, step = a.clone(), b.clone(), 1
        while step < reach:
            b[step:] = b[step:] + a[step:] * b[:-step]
            a[step:] = decay(a[step:] * a[:-step])
            step *= 2
        return b

    return (
        Problem(reference, draw.uniform(64, 96, low=0.5), draw.normal(64, 96))
        .right(serial=serial, doubling=doubling)
        .buggy(
            fp16_state=partial(serial, state=rounding(FP16)),
            last_round_missing=partial(doubling, reach=32),
            fp16_decay=partial(doubling, decay=rounding(FP16)),
        )
    )


@case(BF16)
def decayed_linear_attention(draw):
    def reference(q, k, v, log_decay):
        state, outputs = torch.zeros(len(q), q.shape[-1], v.shape[-1]), []
        for t in range(q.shape[1]):
            update = k[:, t, :, None].float() * v[:, t, None, :].float()
            state = state * log_decay[:, t, None, None].exp() + update
            outputs.append((q[:, t, :, None].float() * state).sum(1))
        return torch.stack(outputs, 1).to(q.dtype), state

    def kernel(q, k, v, log_decay, size=16, carried=exact, early=False, forgets=False):
        state, outputs = torch.zeros(len(q), q.shape[-1], v.shape[-1]), []
        chunks = (it.split(size, 1) for it in up(q, k, v, log_decay))
        for queries, keys, values, logs in zip(*chunks, strict=True):
            run = serial_scan(logs)[..., None]
            within = (queries @ keys.mT * fast_exp(run - run.mT)).tril() @ values
            entry = run - logs[..., None] if early else run
            outputs.append(within + fast_exp(entry) * (queries @ state))
            kept = 0 if forgets else state * fast_exp(run[:, -1:])
            state = carried(kept + (keys * fast_exp(run[:, -1:] - run)).mT @ values)
        return torch.cat(outputs, 1).to(q.dtype), state

    qkv = (draw.normal(2, 48, 16, std=0.5) for _ in range(3))
    return (
        Problem(reference, *qkv, draw.uniform(2, 48, low=-0.4, high=-0.1, dtype=FP32))
        .right(chunked=kernel, recurrent=partial(kernel, size=1))
        .buggy(
            bf16_state=partial(kernel, carried=rounding(BF16)),
            decay_off_by_one=partial(kernel, early=True),
            carry_lost=partial(kernel, forgets=True),
        )
    )
