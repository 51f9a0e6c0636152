"""The parts that kernels are made of, right and wrong. All take fp32 and sum the last axis."""

import math

import numpy as np
import torch
import torch.nn.functional as F

LOG2E, LN2 = math.log2(math.e), math.log(2)


def up(*tensors):
    return [it.float() for it in tensors]


def exact(x):
    return x


def rounding(dtype):
    return lambda x: x.to(dtype).float()


def nearest(x, dtype):
    return x.to(dtype)


def truncated(x, dtype):
    near = x.to(dtype)
    bits = {1: torch.uint8, 2: torch.int16}[dtype.itemsize]
    return (near.view(bits) - (near.float().abs() > x.abs()).to(bits)).view(dtype)


def to_tf32(x):
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def fast_exp(x):
    return torch.exp2(x * LOG2E)


def fast_log(x):
    return torch.log2(x) * LN2


def fast_silu(x):
    return x * (1 + fast_exp(-x)).reciprocal()


def erf_gelu(x):
    return 0.5 * x * (1 + torch.erf(x * 0.5**0.5))


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def quick_gelu(x):
    return x * torch.sigmoid(1.702 * x)


def tree_sum(x):
    return x.sum(-1, keepdim=True)


def serial_scan(x):
    """torch.cumsum accumulates in float64 on the CPU, and numpy does not."""
    return torch.from_numpy(np.add.accumulate(x.numpy(), axis=-1))


def serial_sum(x):
    return serial_scan(x)[..., -1:].clone()


def narrow_sum(dtype, lanes=1):
    """Each lane accumulates in 16 bits."""

    def total(x):
        steps = F.pad(x, (0, -x.shape[-1] % lanes)).unflatten(-1, (-1, lanes)).unbind(-2)
        held = torch.zeros_like(steps[0], dtype=dtype)
        for step in steps:
            held = (held + step).to(dtype)
        return tree_sum(held.float())

    return total


def short_sum(dropped):
    return lambda x: tree_sum(x[..., :-dropped])


def chunked_mm(step, keep=exact):
    """Adds up `step` terms at a time, in order. `keep` rounds the accumulator."""

    def product(a, b):
        held = 0
        for left, right in zip(a.split(step, -1), b.split(step, -2), strict=True):
            held = keep(held + (left * right if step == 1 else left @ right))
        return held

    return product


serial_mm = chunked_mm(1)


def narrow_mm(dtype, step=16):
    return chunked_mm(step, rounding(dtype))


def rounded_mm(operand, mm=torch.matmul):
    return lambda a, b: mm(operand(a), operand(b))


tf32_mm = rounded_mm(to_tf32)


def short_mm(dropped):
    return lambda a, b: a[..., :-dropped] @ b[..., :-dropped, :]


def online_max_and_sum(x, block=64, stale=0.0):
    """One pass over a row. The sum is not rescaled where the maximum grows by less than `stale`."""
    top = x[..., :block].amax(-1, keepdim=True)
    total = torch.zeros_like(top)
    for part in x.split(block, -1):
        new = torch.maximum(top, part.amax(-1, keepdim=True))
        rescale = torch.where(new - top < stale, 1, fast_exp(top - new))
        top, total = new, total * rescale + tree_sum(fast_exp(part - new))
    return top, total


def max_and_sum(total):
    def statistics(x):
        top = x.amax(-1, keepdim=True)
        return top, total((x - top).exp())

    return statistics


def differentiable(forward, backward):
    """`forward` gives its output and what to save, and `backward` takes the gradient and that."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            output, saved = forward(*(it.detach() for it in args))
            ctx.save_for_backward(*saved)
            return output

        @staticmethod
        def backward(ctx, gradient):
            return backward(gradient.detach().float(), *(it.detach() for it in ctx.saved_tensors))

    return Kernel.apply
