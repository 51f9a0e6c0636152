"""References as users write them, each with two valid kernels and three subtly wrong ones.

The kernels are torch code that emulates a GPU kernel's arithmetic. A valid one only sums in another
order in fp32, fuses or keeps the reference's roundings, rounds a matrix product's operands to the
inputs' type, or uses fast exp, log and rsqrt. `fairness` says when a wrong one is wrong enough.
"""

from . import (  # noqa: F401
    activations,
    attention,
    convolutions,
    layers,
    losses,
    norms,
    products,
    quantisation,
    rope,
    routing,
    scans,
    softmax,
)
from .problem import CASES

__all__ = ["CASES"]
