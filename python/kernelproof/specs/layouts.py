"""Ways to lay an operand out in memory. Each has broken a real kernel."""

from collections.abc import Callable

import numpy as np

from kernelproof.specs.operand import Operand, row_major


def _padded(operand: Operand) -> None:
    """A slice of something larger, whose rows keep their alignment."""
    operand.strides = row_major(operand.shape, padding=16)


def _ragged(operand: Operand) -> None:
    """Each row has another alignment."""
    operand.strides = row_major(operand.shape, padding=3)


def _shifted(operand: Operand) -> None:
    """Contiguous, and aligned only to the element."""
    operand.offset = 1


def _swap(operand: Operand, first: int, second: int) -> None:
    order = list(range(len(operand.shape)))
    order[first], order[second] = order[second], order[first]
    strides = row_major(tuple(operand.shape[axis] for axis in order))
    operand.strides = tuple(strides[axis] for axis in order)


def _permuted(operand: Operand) -> None:
    """The two axes before the last are swapped, as in a view of head-major data."""
    _swap(operand, -3, -2)


def _transposed(operand: Operand) -> None:
    """The last axis is not contiguous."""
    _swap(operand, -2, -1)


def _with_first_stride(operand: Operand, stride: int) -> None:
    operand.strides = (stride, *operand.steps[1:])


def _backwards(operand: Operand) -> None:
    operand.offset = operand.steps[0] * (operand.shape[0] - 1)
    _with_first_stride(operand, -operand.steps[0])


def _broadcast(operand: Operand) -> None:
    operand.bits = np.broadcast_to(operand.bits[:1], operand.shape)
    _with_first_stride(operand, 0)


def _far(operand: Operand) -> None:
    """The first axis spans more than 2³¹ elements, over pages that are never touched."""
    _with_first_stride(operand, (2**31 // (operand.shape[0] - 1) + 512) // 256 * 256)


LAYOUTS: dict[str, Callable[[Operand], None]] = {
    "padded": _padded,
    "ragged": _ragged,
    "shifted": _shifted,
    "permuted": _permuted,
    "transposed": _transposed,
    "backwards": _backwards,
    "broadcast": _broadcast,
    "far": _far,
}
