"""Normalisations."""

from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    differentiable,
    exact,
    narrow_sum,
    nearest,
    rounding,
    serial_sum,
    short_sum,
    tree_sum,
    truncated,
)
from .problem import BF16, FP16, FP32, Problem, case


def two_pass(total=tree_sum):
    def moments(x):
        mean = total(x) / x.shape[-1]
        return mean, total((x - mean).square()) / x.shape[-1]

    return moments


def welford(x, lanes=8):
    mean = squares = 0
    steps = x.unflatten(-1, (-1, lanes)).unbind(-2)
    for count, step in enumerate(steps, 1):
        delta = step - mean
        mean = mean + delta / count
        squares = squares + delta * (step - mean)
    whole = tree_sum(mean) / lanes
    return whole, tree_sum(squares + len(steps) * (mean - whole).square()) / x.shape[-1]


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return mean, x.square().mean(-1, keepdim=True) - mean.square()


def unbiased(x):
    return x.mean(-1, keepdim=True), x.var(-1, keepdim=True)


def eps_inside(variance, eps):
    return (variance + eps).rsqrt()


def eps_outside(variance, eps):
    return 1 / (variance.sqrt() + eps)


@case(BF16)
def rms_norm_upcast(draw):
    def reference(x, weight, eps):
        h = x.to(torch.float32)
        h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)
        return weight * h.to(x.dtype)

    def kernel(x, weight, eps, total=tree_sum, inverse=eps_inside, r=exact, store=nearest):
        h = x.float()
        return store(r(h * inverse(total(h * h) / h.shape[-1], eps)) * weight, x.dtype)

    return (
        Problem(reference, draw.fading(32, 1000, 2e-3), draw.gain(1000), eps=1e-6)
        .right(fused=kernel, serial_rounded=partial(kernel, total=serial_sum, r=rounding(BF16)))
        .buggy(
            eps_outside=partial(kernel, inverse=eps_outside),
            dropped_tail=partial(kernel, total=short_sum(40)),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP16)
def rms_norm_eager(draw):
    def reference(x, weight):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * weight

    def kernel(x, weight, total=tree_sum, count=128, eps=1e-5, r=exact):
        h = x.float()
        scale = r(r(r(total(r(h * h)) / count) + eps).rsqrt())
        return (r(h * scale) * weight).to(x.dtype)

    return (
        Problem(reference, draw.fading(96, 128, 0.015), draw.gain(128))
        .right(fused=kernel, every_rounding=partial(kernel, r=rounding(FP16)))
        .buggy(
            n_minus_1=partial(kernel, count=127),
            other_eps=partial(kernel, eps=1e-6),
            dropped_last=partial(kernel, total=short_sum(1)),
        )
    )


@case(FP32)
def layer_norm_with_mean(draw):
    def reference(x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    def kernel(x, weight, bias, moments=welford, inverse=eps_inside):
        mean, variance = moments(x)
        return (x - mean) * inverse(variance, 1e-5) * weight + bias

    x = draw.normal(32, 512, mean=8, std=0.05)
    return (
        Problem(reference, x, draw.gain(512), draw.normal(512, std=0.1))
        .right(welford=kernel, two_pass=partial(kernel, moments=two_pass(serial_sum)))
        .buggy(
            n_minus_1=partial(kernel, moments=unbiased),
            eps_outside=partial(kernel, inverse=eps_outside),
            cancelling_variance=partial(kernel, moments=one_pass),
        )
    )


@case(FP16)
def add_rms_norm_in_place(draw):
    def reference(x, residual, weight):
        residual.add_(x)
        x.copy_(F.rms_norm(residual, weight.shape, weight, 1e-6))

    def kernel(x, residual, weight, total=tree_sum, r=exact, store=nearest):
        h = x.float() + residual
        residual.copy_(store(h, x.dtype))
        h = r(h)
        x.copy_(h * eps_inside(total(h * h) / h.shape[-1], 1e-6) * weight)

    return (
        Problem(reference, draw.normal(16, 1028), draw.outliers(16, 1028), draw.gain(1028))
        .right(fused=kernel, serial_rounded=partial(kernel, total=serial_sum, r=rounding(FP16)))
        .buggy(
            truncates_residual=partial(kernel, store=truncated),
            dropped_tail=partial(kernel, total=short_sum(4)),
            fp16_accumulator=partial(kernel, total=narrow_sum(FP16)),
        )
    )


@case(BF16)
def group_norm(draw):
    def reference(x, weight, bias):
        return F.group_norm(x, 8, weight, bias)

    def kernel(x, weight, bias, moments=welford, eps=1e-5, store=nearest):
        h = x.float().reshape(len(x), 8, -1)
        mean, variance = moments(h)
        h = ((h - mean) * eps_inside(variance, eps)).view(x.shape)
        return store(h * weight[:, None] + bias[:, None], x.dtype)

    x = draw.normal(24, 16, 16, mean=0.1, std=0.15)
    return (
        Problem(reference, x, draw.gain(16), draw.normal(16, std=0.1))
        .right(welford=kernel, two_pass=partial(kernel, moments=two_pass(serial_sum)))
        .buggy(
            n_minus_1=partial(kernel, moments=unbiased),
            other_eps=partial(kernel, eps=1e-3),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP32)
def batch_norm_training(draw):
    def reference(x, running_mean, running_var, weight, bias):
        return F.batch_norm(x, running_mean, running_var, weight, bias, training=True)

    def kernel(x, running_mean, running_var, weight, bias, moments=welford, lost=1, eps=1e-5):
        h = x.transpose(0, 1).flatten(1)
        mean, variance = moments(h)
        count = h.shape[-1]
        running_mean.mul_(0.9).add_(0.1 * mean[:, 0])
        running_var.mul_(0.9).add_(0.1 * count / (count - lost) * variance[:, 0])
        return (x - mean) * (eps_inside(variance, eps) * weight[:, None]) + bias[:, None]

    running = draw.normal(16, std=0.1), draw.uniform(16, low=0.05, high=0.2)
    return (
        Problem(reference, draw.uniform(8, 16, 64), *running, draw.gain(16), draw.normal(16))
        .right(welford=kernel, two_pass=partial(kernel, moments=two_pass(serial_sum)))
        .buggy(
            biased_running_var=partial(kernel, lost=0),
            n_minus_1=partial(kernel, moments=unbiased, lost=0),
            no_eps=partial(kernel, eps=0),
        )
    )


@case(FP16)
def variance_and_mean(draw):
    def reference(x):
        return torch.var_mean(x, dim=-1)

    def kernel(x, moments=welford, lost=1):
        mean, variance = moments(x.float())
        count = x.shape[-1]
        return (variance[:, 0] * (count / (count - lost))).to(x.dtype), mean[:, 0].to(x.dtype)

    return (
        Problem(reference, draw.uniform(64, 384))
        .right(welford=kernel, two_pass=partial(kernel, moments=two_pass(serial_sum)))
        .buggy(
            biased=partial(kernel, lost=0),
            fp16_accumulator=partial(kernel, moments=two_pass(narrow_sum(FP16))),
            dropped_last=partial(kernel, moments=two_pass(short_sum(1))),
        )
    )


@case(FP32)
def l2_normalise(draw):
    def kernel(x, total=tree_sum, square=exact):
        return x / total(square(x * x)).sqrt().clamp_min(1e-12)

    def by_rsqrt(x, eps=0.0):
        return x * (serial_sum(x * x).clamp_min(1e-24) + eps).rsqrt()

    return (
        Problem(lambda x: F.normalize(x, dim=-1), draw.fading(64, 257, 5e-3))
        .right(divides=kernel, serial_rsqrt=by_rsqrt)
        .buggy(
            added_eps=partial(by_rsqrt, eps=1e-6),
            bf16_squares=partial(kernel, square=rounding(BF16)),
            dropped_last=partial(kernel, total=short_sum(1)),
        )
    )


@case(FP32)
def layer_norm_grad(draw):
    def reference(x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    def kernel(moments=welford, total=tree_sum, over_rows=tree_sum, count=256, saved=exact):
        def forward(x, weight, bias):
            mean, variance = moments(x)
            scale = eps_inside(variance, 1e-5)
            return (x - mean) * scale * weight + bias, (x, weight, mean, saved(scale))

        def backward(dy, x, weight, mean, scale):
            h, g = (x - mean) * scale, dy * weight
            dx = (g - (total(g) + h * total(g * h)) / count) * scale
            return dx, over_rows((dy * h).T)[:, 0], over_rows(dy.T)[:, 0]

        return differentiable(forward, backward)

    args = draw.normal(48, 256, mean=0.5), draw.gain(256), draw.normal(256, std=0.1)
    return (
        Problem(reference, *args, grad=True)
        .right(welford=kernel(), serial=kernel(two_pass(serial_sum), serial_sum, serial_sum))
        .buggy(
            n_minus_1_backward=kernel(count=255),
            fp16_saved_scale=kernel(saved=rounding(FP16)),
            fp16_weight_accumulator=kernel(over_rows=narrow_sum(FP16, lanes=8)),
        )
    )


@case(BF16)
def rms_norm_grad(draw):
    def reference(x, weight):
        h = x.float()
        return (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)

    def kernel(total=tree_sum, over_rows=tree_sum, weighted=True, store=nearest):
        def forward(x, weight):
            scale = eps_inside(total(x.float().square()) / x.shape[-1], 1e-6)
            return (x * scale * weight).to(x.dtype), (x, weight, scale)

        def backward(dy, x, weight, scale):
            h, g = x * scale, dy * weight
            dx = (g - h * total((g if weighted else dy) * h) / x.shape[-1]) * scale
            return store(dx, x.dtype), over_rows((dy * h).T)[:, 0].to(x.dtype)

        return differentiable(forward, backward)

    return (
        Problem(reference, draw.normal(256, 64), draw.gain(64), grad=True)
        .right(fused=kernel(), serial=kernel(serial_sum, serial_sum))
        .buggy(
            bf16_weight_accumulator=kernel(over_rows=narrow_sum(BF16)),
            unweighted_projection=kernel(weighted=False),
            truncates_dx=kernel(store=truncated),
        )
    )
