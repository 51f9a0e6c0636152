"""Ways to lay an operand out in memory. Each has broken a real kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kernelproof.specs.operand import Operand, row_major


def _pad(operand: Operand, padding: int) -> None:
    operand.strides = row_major(operand.shape, padding)


def _shifted(operand: Operand) -> None:
    """Contiguous, and aligned only to the element."""
    operand.offset = 1


def _swap(operand: Operand, first: int, second: int) -> None:
    order = list(range(len(operand.shape)))
    order[first], order[second] = order[second], order[first]
    strides = row_major(tuple(operand.shape[axis] for axis in order))
    operand.strides = tuple(strides[axis] for axis in order)


def _backwards(operand: Operand) -> None:
    operand.offset = operand.steps[0] * (operand.shape[0] - 1)
    operand.strides = (-operand.steps[0], *operand.steps[1:])


def _broadcast(operand: Operand) -> None:
    operand.bits = np.broadcast_to(operand.bits[:1], operand.shape)
    operand.strides = (0, *operand.steps[1:])


def _far(operand: Operand) -> None:
    """The first axis spans more than 2³¹ elements, over pages that are never touched."""
    operand.strides = ((2**31 // (operand.shape[0] - 1) + 512) // 256 * 256, *operand.steps[1:])


LAYOUTS: dict[str, Callable[[Operand], None]] = {
    "padded": partial(_pad, padding=16),  # a slice of something larger; rows keep their alignment
    "ragged": partial(_pad, padding=3),  # each row has another alignment
    "shifted": _shifted,
    "permuted": partial(_swap, first=-3, second=-2),  # as in a view of head-major data
    "transposed": partial(_swap, first=-2, second=-1),  # the last axis is not contiguous
    "backwards": _backwards,
    "broadcast": _broadcast,
    "far": _far,
}
