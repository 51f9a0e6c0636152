"""Choices: top-k, argmax and a whole mixture of experts."""

from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    exact,
    fast_exp,
    fast_log,
    fast_silu,
    narrow_mm,
    rounded_mm,
    rounding,
    serial_mm,
    serial_sum,
    short_mm,
    tf32_mm,
    tree_sum,
    truncated,
    up,
)
from .problem import BF16, FP16, FP32, Problem, case
from .softmax import softmax


def largest(x, count):
    """Of equal scores the first wins, where torch.topk promises nothing."""
    return x.sort(dim=-1, descending=True, stable=True).indices[..., :count]


@case(BF16)
def top_k_softmax(draw):
    def reference(logits):
        weights, experts = torch.topk(F.softmax(logits, dim=-1, dtype=torch.float32), 4, dim=-1)
        return weights / weights.sum(dim=-1, keepdim=True), experts

    def kernel(logits, whole=True, seen=60, r=exact, eps=0.0):
        experts = largest(logits[:, :seen], 4)
        if not whole:
            return softmax(logits.float().gather(1, experts)), experts
        weights = r(softmax(logits.float())).gather(1, experts)
        return weights / (serial_sum(weights) + eps), experts

    return (
        Problem(reference, draw.normal(128, 60))
        .right(softmax_first=kernel, selection_first=partial(kernel, whole=False))
        .buggy(
            misses_last_expert=partial(kernel, seen=59),
            fp16_probabilities=partial(kernel, r=rounding(FP16)),
            eps_in_sum=partial(kernel, eps=1e-5),
        )
    )


@case(FP32)
def biased_sigmoid_router(draw):
    def reference(x, gate, bias):
        scores = F.linear(x, gate).sigmoid()
        experts = (scores + bias).topk(4, dim=-1).indices
        weights = scores.gather(1, experts)
        return weights / weights.sum(-1, keepdim=True) * 2.5, experts

    def kernel(x, gate, bias, mm=torch.matmul, leaks=False, compared=exact):
        scores = (1 + fast_exp(-mm(x, gate.T))).reciprocal()
        experts = largest(compared(scores + bias), 4)
        weights = (scores + bias if leaks else scores).gather(1, experts)
        return weights * (2.5 / tree_sum(weights)), experts

    return (
        Problem(reference, draw.normal(96, 128), draw.weight(32, 128), draw.normal(32, std=0.005))
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            bias_in_weights=partial(kernel, leaks=True),
            compares_in_bf16=partial(kernel, compared=rounding(BF16)),
            tf32=partial(kernel, mm=tf32_mm),
        )
    )


@case(FP32, FP16)
def moe_layer(draw):
    def reference(x, router, w_in, w_out):
        weights, experts = F.linear(x.float(), router.float()).softmax(-1).topk(2, dim=-1)
        weights = (weights / weights.sum(-1, keepdim=True)).to(x.dtype)
        y = torch.zeros_like(x)
        for expert in range(len(router)):
            token, slot = torch.where(experts == expert)
            gate, value = F.linear(x[token], w_in[expert]).chunk(2, dim=-1)
            out = F.linear(F.silu(gate) * value, w_out[expert])
            y.index_add_(0, token, out * weights[token, slot, None])
        return y

    operand = rounding(draw.dtype)

    def kernel(x, router, w_in, w_out, mm=torch.matmul, r=exact, capacity=None, eps=0.0):
        h, router, w_in, w_out = up(x, router, w_in, w_out)
        scores = softmax(h @ router.T)
        chosen = torch.zeros_like(scores).scatter(1, largest(scores, 2), 1)
        weights = r(scores * chosen / (tree_sum(scores * chosen) + eps))
        if capacity:
            weights = weights * (chosen.cumsum(0) <= capacity)
        gate, value = r(mm(h, w_in.mT)).chunk(2, dim=-1)
        out = r(mm(operand(r(fast_silu(gate)) * value), w_out.mT))
        return r(out * weights.T[..., None]).sum(0).to(x.dtype)

    w_in, w_out = draw.weight(4 * 128, 64).view(4, 128, 64), draw.weight(4 * 64, 64).view(4, 64, 64)
    wide = draw.dtype == FP32
    return (
        Problem(reference, draw.normal(33, 64), draw.weight(4, 64), w_in, w_out)
        .right(fused=kernel, every_rounding=partial(kernel, mm=serial_mm, r=operand))
        .buggy(
            drops_past_capacity=partial(kernel, capacity=16),
            eps_in_sum=partial(kernel, eps=1e-5 if wide else 5e-3),
            narrow_operands=partial(kernel, mm=tf32_mm if wide else rounded_mm(rounding(BF16))),
        )
    )


@case(FP16)
def greedy_token(draw):
    def reference(hidden, embedding):
        return (hidden.float() @ embedding.float().T).argmax(dim=-1)

    def kernel(hidden, embedding, mm=torch.matmul, compared=exact):
        return largest(compared(mm(hidden.float(), embedding.float().T)), 1)[:, 0]

    # A shared direction crowds the logits, so that a lost digit changes some winner.
    args = draw.normal(256, 65, mean=2), draw.normal(260, 65, mean=0.2, std=0.02)
    return (
        Problem(reference, *args)
        .right(product=kernel, serial=partial(kernel, mm=serial_mm))
        .buggy(
            compares_in_bf16=partial(kernel, compared=rounding(BF16)),
            fp16_accumulator=partial(kernel, mm=narrow_mm(FP16)),
            dropped_last=partial(kernel, mm=short_mm(1)),
        )
    )


@case(FP32)
def gumbel_sample(draw):
    def reference(logits, uniform):
        return torch.argmax(logits / 0.8 - torch.log(-torch.log(uniform)), dim=-1)

    def kernel(logits, uniform, noise=exact, seen=None, inverse=1.25):
        scores = logits * inverse - fast_log(-noise(uniform).log())
        return largest(scores[:, :seen], 1)[:, 0]

    def by_race(logits, uniform):
        return largest(softmax(logits * 1.25) / -uniform.log(), 1)[:, 0]

    return (
        Problem(reference, draw.normal(256, 136), draw.uniform(256, 136, low=1e-7))
        .right(logarithms=kernel, exponential_race=by_race)
        .buggy(
            bf16_noise=partial(kernel, noise=lambda u: truncated(u, BF16).float()),
            dropped_tail=partial(kernel, seen=128),
            wrong_temperature=partial(kernel, inverse=1.2),
        )
    )
