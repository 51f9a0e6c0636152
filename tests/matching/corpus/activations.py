"""Elementwise functions, and an optimiser's step."""

import math
from functools import partial

import torch
import torch.nn.functional as F

from .arithmetic import (
    differentiable,
    erf_gelu,
    exact,
    fast_exp,
    fast_silu,
    nearest,
    quick_gelu,
    rounding,
    tanh_gelu,
    truncated,
)
from .problem import BF16, FP16, FP32, Problem, case


@case(FP32)
def gelu(draw):
    def by_erfc(x):
        return 0.5 * x * torch.erfc(-x * 0.5**0.5)

    def three_term_erf(x):
        t = 1 / (1 + 0.47047 * 0.5**0.5 * x.abs())
        erf = 1 - t * (0.3480242 + t * (-0.0958798 + t * 0.7478556)) * (-0.5 * x * x).exp()
        return 0.5 * x * (1 + erf * x.sign())

    return (
        Problem(F.gelu, draw.normal(32, 512, std=1.5))
        .right(erf=erf_gelu, erfc=by_erfc)
        .buggy(
            tanh_for_erf=tanh_gelu,
            three_term_erf=three_term_erf,
            short_constant=lambda x: 0.5 * x * (1 + torch.erf(x * 0.707)),
        )
    )


@case(FP16)
def gelu_tanh_eager(draw):
    root = math.sqrt(2 / math.pi)

    def reference(x):
        return 0.5 * x * (1.0 + torch.tanh(root * (x + 0.044715 * torch.pow(x, 3.0))))

    def kernel(x, r=exact, cubic=0.044715, store=nearest):
        h = x.float()
        inner = r(root * r(h + r(cubic * r(h * h * h))))
        return store(r(0.5 * h) * r(1 + r(inner.tanh())), x.dtype)

    return (
        Problem(reference, draw.normal(32, 512, std=1.5))
        .right(fused=kernel, every_rounding=partial(kernel, r=rounding(FP16)))
        .buggy(
            sigmoid_form=lambda x: quick_gelu(x.float()).to(x.dtype),
            scaled_twice=partial(kernel, cubic=0.044715 * root),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(BF16)
def silu_and_mul_out(draw):
    def reference(x, *, out):
        gate, value = x.chunk(2, dim=-1)
        return torch.mul(F.silu(gate), value, out=out)

    def kernel(x, *, out, silu=fast_silu, r=exact, store=nearest, limit=math.inf):
        gate, value = x.float().chunk(2, dim=-1)
        return out.copy_(store(r(silu(gate.clamp(max=limit))) * value, x.dtype))

    def skips_last(x, *, out):
        out[:, :-1] = kernel(x, out=torch.empty_like(out))[:, :-1]
        return out

    x = draw.normal(32, 2 * 345, std=2.5)
    return (
        Problem(reference, x, out=torch.zeros(32, 345, dtype=BF16))
        .right(fused=kernel, rounded=partial(kernel, silu=F.silu, r=rounding(BF16)))
        .buggy(
            truncates=partial(kernel, store=truncated),
            clamped_gate=partial(kernel, limit=6),
            skips_last=skips_last,
        )
    )


@case(FP32)
def soft_cap(draw):
    def kernel(x, cap, tanh=torch.tanh):
        return cap * tanh(x * (1 / cap))

    def by_expm1(x):
        grown = torch.expm1(2 * x.clamp(max=20))
        return grown / (grown + 2)

    def rational(x):
        square = x * x
        return x * (945 + square * (105 + square)) / (945 + square * (420 + 15 * square))

    return (
        Problem(lambda x, cap: torch.tanh(x / cap) * cap, draw.normal(16, 1000, std=15), cap=30.0)
        .right(reciprocal=kernel, expm1=partial(kernel, tanh=by_expm1))
        .buggy(
            fp16_tanh=partial(kernel, tanh=lambda x: x.tanh().half().float()),
            rational_tanh=partial(kernel, tanh=rational),
            fp16_reciprocal=lambda x, cap: cap * (x * torch.tensor(1 / cap).half()).tanh(),
        )
    )


@case(FP16)
def softplus_with_bias(draw):
    def kernel(x, bias, r=exact, threshold=20, floor=-math.inf, store=nearest):
        h = r(x.float() + bias)
        y = torch.where(h > threshold, h, fast_exp(h).log1p())
        return store(y.masked_fill(h < floor, 0), x.dtype)

    x, bias = draw.normal(64, 256, std=1.5), draw.normal(256, mean=-2, std=0.5)
    return (
        Problem(lambda x, bias: F.softplus(x + bias), x, bias)
        .right(fused=kernel, rounded=partial(kernel, r=rounding(FP16)))
        .buggy(
            low_threshold=partial(kernel, threshold=3),
            flushes_tail=partial(kernel, floor=-4.5),
            truncates=partial(kernel, store=truncated),
        )
    )


@case(FP32)
def adamw_step_in_place(draw):
    rate, first, second, decay, step = 1e-3, 0.9, 0.999, 0.1, 50

    def reference(p, g, m, v):
        p.mul_(1 - rate * decay)
        m.lerp_(g, 1 - first)
        v.mul_(second).addcmul_(g, g, value=1 - second)
        p.addcdiv_(m, (v / (1 - second**step)).sqrt() + 1e-8, value=-rate / (1 - first**step))

    def kernel(p, g, m, v, fold=False, step=step, late_decay=False, fold_eps=True):
        m.copy_(first * m + (1 - first) * g)
        v.copy_(second * v + (1 - second) * g * g)
        c1, c2 = 1 - first**step, math.sqrt(1 - second**step)
        if fold:
            update = rate * c2 / c1 * m * (v.sqrt() + 1e-8 * (c2 if fold_eps else 1)).reciprocal()
        else:
            update = rate * (m / c1) / (v.sqrt() / c2 + 1e-8)
        p.copy_((p - update) * (1 - rate * decay) if late_decay else p - rate * decay * p - update)

    p, g, m = (draw.normal(64, 128, std=std) for std in (0.02, 1e-4, 3e-5))
    return (
        Problem(reference, p, g, m, draw.uniform(64, 128, low=2e-10, high=1e-9))
        .right(plain=kernel, folded_corrections=partial(kernel, fold=True))
        .buggy(
            eps_before_correction=partial(kernel, fold=True, fold_eps=False),
            step_off_by_one=partial(kernel, step=step - 1),
            decays_after_update=partial(kernel, late_decay=True),
        )
    )


@case(FP16)
def swiglu_grad(draw):
    def kernel(r=exact, saved=exact, store=nearest, limit=math.inf):
        def forward(gate, value):
            sigmoid = (1 + fast_exp(-gate.float())).reciprocal()
            return (r(gate * sigmoid) * value).to(gate.dtype), (gate, value, saved(sigmoid))

        def backward(dy, gate, value, sigmoid):
            slope = torch.where(gate > limit, 1, sigmoid * (1 + gate * (1 - sigmoid)))
            return store(r(dy * value) * slope, FP16), (dy * r(gate * sigmoid)).to(FP16)

        return differentiable(forward, backward)

    args = draw.normal(32, 256, std=2), draw.normal(32, 256)
    return (
        Problem(lambda gate, value: F.silu(gate) * value, *args, grad=True)
        .right(fused=kernel(), every_rounding=kernel(r=rounding(FP16)))
        .buggy(
            bf16_saved_sigmoid=kernel(saved=rounding(BF16)),
            truncates_gradient=kernel(store=truncated),
            saturated_slope=kernel(limit=4),
        )
    )
