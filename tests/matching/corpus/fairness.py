"""When a wrong kernel is wrong enough to be caught, judged without kernelproof.

An error is the absolute difference from the reference run in float64. In some output, gradient or
written argument, a wrong kernel's error is at least 4 times the worse valid kernel's, in rms or in
the maximum. Or it has a truncation's bias: of its summed error, 90% points toward zero.
"""

import copy
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .problem import SHORT

FACTOR = 4
TOWARD_ZERO = 0.9
ENOUGH_FOR_A_BIAS = 256  # elements


class _InFloat64(TorchDispatchMode):
    """Undoes a reference's own casts, such as `.float()`. One to FP8 is its meaning, and stays."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") in SHORT:
            kwargs["dtype"] = torch.float64
        return function(*args, **kwargs)


def in_float64(problem):
    reference = problem.reference
    if isinstance(reference, torch.nn.Module):
        reference = copy.deepcopy(reference).double()

    def call(*args, **kwargs):
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with _InFloat64():
                return reference(*args, **kwargs)
        finally:
            torch.set_default_dtype(default)

    return problem.results(call, lambda it: it.double() if it.dtype in SHORT else it.clone())


class Error(NamedTuple):
    rms: float
    largest: float
    truncated: bool

    @classmethod
    def of(cls, result, truth):
        error = (result.double() - truth.double()).flatten()
        assert error.isfinite().all()
        inward = error.abs()[error * truth.double().flatten() < 0].sum()
        biased = len(error) >= ENOUGH_FOR_A_BIAS and inward > TOWARD_ZERO * error.abs().sum()
        return cls(float(error.square().mean().sqrt()), float(error.abs().max()), bool(biased))


def errors(problem, kernels, truth):
    return {
        name: [Error.of(*pair) for pair in zip(problem.results(kernel), truth, strict=True)]
        for name, kernel in kernels.items()
    }


def margins(problem):
    """For each wrong kernel: its error over the worse valid kernel's, and whether it truncates."""
    truth = in_float64(problem)
    valid = list(zip(*errors(problem, problem.valid, truth).values(), strict=True))
    found = {}
    for name, wrong in errors(problem, problem.wrong, truth).items():
        ratio, truncates = 0.0, False
        for error, allowed in zip(wrong, valid, strict=True):
            rms, largest, truncated = map(max, zip(*allowed, strict=True))
            ratio = max(ratio, error.rms / (rms or 1e-300), error.largest / (largest or 1e-300))
            truncates |= error.truncated and not truncated
        found[name] = ratio, truncates
    return found
