"""Losses."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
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


def log_probabilities(x, statistics=online_max_and_sum):
    top, total = statistics(x)
    return x - top - fast_log(total)


def labels_with_padding(draw, rows, classes):
    labels = draw.integers(rows, high=classes)
    labels[rows // 2] = -100
    return labels


@case(FP32)
def cross_entropy(draw):
    def kernel(x, labels, statistics=online_max_and_sum, total=tree_sum, counts_ignored=False):
        kept = labels != -100
        picked = log_probabilities(x, statistics).gather(1, labels.clamp_min(0)[:, None])[:, 0]
        return -total(picked * kept)[0] / (len(x) if counts_ignored else kept.sum())

    return (
        Problem(F.cross_entropy, draw.normal(128, 501), labels_with_padding(draw, 128, 501))
        .right(
            online=kernel,
            serial=partial(kernel, statistics=max_and_sum(serial_sum), total=serial_sum),
        )
        .buggy(
            counts_ignored=partial(kernel, counts_ignored=True),
            dropped_last_class=partial(kernel, statistics=max_and_sum(short_sum(1))),
            stale_maximum=partial(kernel, statistics=partial(online_max_and_sum, stale=0.05)),
        )
    )


@case(BF16)
def smoothed_cross_entropy(draw):
    def reference(x, labels):
        return F.cross_entropy(x.float(), labels, reduction="none", label_smoothing=0.1)

    def kernel(x, labels, statistics=online_max_and_sum, total=tree_sum, others=False, r=exact):
        logs = r(log_probabilities(x.float(), statistics))
        picked = logs.gather(1, labels[:, None])
        classes = x.shape[-1]
        spread = (total(logs) - picked) / (classes - 1) if others else total(logs) / classes
        return -(0.9 * picked + 0.1 * spread)[:, 0]

    return (
        Problem(reference, draw.normal(48, 1000, std=2), draw.integers(48, high=1000))
        .right(
            online=kernel,
            serial=partial(kernel, statistics=max_and_sum(serial_sum), total=serial_sum),
        )
        .buggy(
            smooths_over_others=partial(kernel, others=True),
            bf16_log_probabilities=partial(kernel, r=rounding(BF16)),
            dropped_last=partial(kernel, total=short_sum(1)),
        )
    )


@case(FP32)
def distillation_kl(draw):
    def reference(student, teacher):
        logs, target = F.log_softmax(student / 2, dim=-1), F.softmax(teacher / 2, dim=-1)
        return F.kl_div(logs, target, reduction="none").sum(-1) * 4

    def kernel(student, teacher, total=tree_sum, eps=0.0, r=exact):
        statistics = max_and_sum(total)
        logs, target = (log_probabilities(it * 0.5, statistics) for it in (student, teacher))
        p = fast_exp(target)
        return 4 * total(r(p) * (((p + eps).log() if eps else target) - logs))[:, 0]

    return (
        Problem(reference, draw.normal(32, 513, std=2), draw.normal(32, 513, std=2))
        .right(tree=kernel, serial=partial(kernel, total=serial_sum))
        .buggy(
            eps_in_log=partial(kernel, eps=1e-6),
            bf16_target=partial(kernel, r=rounding(BF16)),
            dropped_last=partial(kernel, total=short_sum(1)),
        )
    )


@case(FP32)
def binary_cross_entropy(draw):
    def kernel(x, target, total=tree_sum, limit=math.inf):
        x = x.clamp(-limit, limit)
        terms = x.relu() - x * target + fast_exp(-x.abs()).log1p()
        return total(terms.flatten())[0] / x.numel()

    def by_probabilities(x, target):
        p = x.sigmoid()
        return -(target * (p + 1e-6).log() + (1 - target) * (1 - p + 1e-6).log()).mean()

    args = draw.normal(30, 100, std=3), draw.uniform(30, 100)
    return (
        Problem(F.binary_cross_entropy_with_logits, *args)
        .right(tree=kernel, serial=partial(kernel, total=serial_sum))
        .buggy(
            eps_in_log=by_probabilities,
            clamped_logits=partial(kernel, limit=8),
            dropped_tail=partial(kernel, total=short_sum(8)),
        )
    )


@case(FP16)
def squared_error_eager(draw):
    def kernel(x, target, total=tree_sum, r=exact, count=400):
        return (total(r(r(x.float() - target).square()))[:, 0] / count).to(x.dtype)

    args = draw.uniform(64, 400), draw.uniform(64, 400)
    return (
        Problem(lambda x, target: ((x - target) ** 2).mean(dim=1), *args)
        .right(fused=kernel, every_rounding=partial(kernel, total=serial_sum, r=rounding(FP16)))
        .buggy(
            n_minus_1=partial(kernel, count=399),
            fp16_accumulator=partial(kernel, total=narrow_sum(FP16)),
            dropped_last=partial(kernel, total=short_sum(1)),
        )
    )


@case(BF16)
def cross_entropy_grad(draw):
    def reference(x, labels):
        return F.cross_entropy(x.float(), labels, reduction="none")

    def kernel(statistics=online_max_and_sum, masks=True, store=nearest, saved=exact):
        def forward(x, labels):
            top, total = statistics(x.float())
            lse = top + fast_log(total)
            loss = (lse - x.gather(1, labels.clamp_min(0)[:, None]))[:, 0]
            return loss * (labels != -100), (x, labels, saved(lse))

        def backward(dy, x, labels, lse):
            dx = fast_exp(x - lse) - (torch.arange(x.shape[-1]) == labels[:, None]).float()
            return store(dx * (dy * (labels != -100) if masks else dy)[:, None], x.dtype), None

        return differentiable(forward, backward)

    args = draw.normal(48, 400, std=3), labels_with_padding(draw, 48, 400)
    return (
        Problem(reference, *args, grad=True)
        .right(online=kernel(), serial=kernel(max_and_sum(serial_sum)))
        .buggy(
            ignored_row_has_gradient=kernel(masks=False),
            truncates_gradient=kernel(store=truncated),
            bf16_saved_logsumexp=kernel(saved=rounding(BF16)),
        )
    )
