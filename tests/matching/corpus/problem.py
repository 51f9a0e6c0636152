"""What a case is, and where its data come from."""

import math
import zlib
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

FP32, FP16, BF16 = torch.float32, torch.float16, torch.bfloat16
SHORT = {FP32: "fp32", FP16: "fp16", BF16: "bf16"}

CASES = {}  # name: a function from a seed to a Problem


class Problem:
    def __init__(self, reference, *args, grad=False, tf32=False, **kwargs):
        self.reference, self.args, self.kwargs = reference, args, kwargs
        self.grad, self.tf32 = grad, tf32

    def right(self, **kernels):
        self.valid = kernels
        return self

    def buggy(self, **kernels):
        self.wrong = kernels
        return self

    def inputs(self, convert=torch.clone):
        """A copy, since some calls write to their arguments."""

        def copy(tensor):
            tensor = convert(tensor)
            return tensor.requires_grad_(self.grad and tensor.is_floating_point())

        return tree_map_only(torch.Tensor, copy, (self.args, self.kwargs))

    def results(self, function, convert=torch.clone):
        """All that a call leaves: its outputs, then its gradients or else its arguments."""
        args, kwargs = self.inputs(convert)
        given = _tensors((args, kwargs))
        with torch.set_grad_enabled(self.grad):
            outputs = _tensors(function(*args, **kwargs))
        if not self.grad:
            return outputs + given
        draw = Draw(0, BF16)  # every type holds these exactly
        upstream = [draw.normal(*it.shape).to(it.dtype) for it in outputs]
        grads = torch.autograd.grad(outputs, [it for it in given if it.requires_grad], upstream)
        return [it.detach() for it in (*outputs, *grads)]


def _tensors(tree):
    return [it for it in tree_leaves(tree) if isinstance(it, torch.Tensor)]


class Draw:
    def __init__(self, seed, dtype):
        self.generator, self.dtype = torch.Generator().manual_seed(seed), dtype

    def normal(self, *shape, mean=0.0, std=1.0, dtype=None):
        values = torch.randn(shape, generator=self.generator, dtype=FP32)
        return (values * std + mean).to(dtype or self.dtype)

    def uniform(self, *shape, low=0.0, high=1.0, dtype=None):
        values = torch.rand(shape, generator=self.generator, dtype=FP32)
        return (values * (high - low) + low).to(dtype or self.dtype)

    def integers(self, *shape, low=0, high, dtype=torch.int64):
        return torch.randint(low, high, shape, generator=self.generator, dtype=dtype)

    def gain(self, size):
        return self.normal(size, mean=1, std=0.1)

    def weight(self, *shape):
        """With nn.Linear's layout, and scaled to keep the activations' size."""
        return self.normal(*shape, std=math.prod(shape[1:]) ** -0.5)

    def fading(self, rows, columns, smallest):
        """Rows of ever smaller scale, since an epsilon shows only in small ones."""
        return self.normal(
            rows, columns, std=torch.logspace(0, math.log10(smallest), rows)[:, None]
        )

    def outliers(self, rows, columns, scale=20):
        """A few large channels, as a language model's activations have."""
        std = torch.ones(columns)
        std[self.integers(3, high=columns)] = scale
        return self.normal(rows, columns, std=std)


def case(*dtypes):
    """Lists a function from a Draw to a Problem, once for each type."""

    def register(build):
        for dtype in dtypes:
            name = f"{build.__name__}_{SHORT[dtype]}"
            assert name not in CASES, name
            CASES[name] = partial(_build, build, name, dtype)
        return build

    return register


def _build(build, name, dtype, seed):
    return build(Draw(zlib.crc32(f"{name} {seed}".encode()), dtype))
