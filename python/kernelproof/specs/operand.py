"""The arguments of a call, before they are placed on a device."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelproof.numerics.formats import Array, DType


class _Absence(Enum):  # an enum, so that it is still itself in a worker process
    OMITTED = "omitted"


# Stands for an optional argument that is not passed. Those after it go by keyword.
OMITTED: Any = _Absence.OMITTED


class Role(Enum):
    READ = "read"
    WRITTEN = "written"  # starts poisoned
    UPDATED = "updated"


@dataclass(eq=False)
class Operand:
    """An array. One object given for two arguments is one array."""

    dtype: DType
    bits: Array
    role: Role = Role.READ
    strides: tuple[int, ...] | None = None  # in elements; row-major if None
    offset: int = 0  # of the first element in its buffer, in elements
    buffer: str | None = None  # operands that name the same one share it
    # This many entries of the first axis follow its first one, and are not in `bits`. Their memory
    # is never touched, so a pool of any size costs only the blocks that are used.
    gap: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self.bits.shape
        return (shape[0] + self.gap, *shape[1:]) if self.gap else shape

    @property
    def values(self) -> Array:
        return self.dtype.decode(self.bits)

    @property
    def steps(self) -> tuple[int, ...]:
        return row_major(self.shape) if self.strides is None else self.strides

    def past_gap(self, places: Array) -> Array:
        """The indices on the first axis, of these places in `bits`."""
        return np.where(places > 0, places + self.gap, places)

    def in_bits(self, indices: Array) -> Array:
        return np.where(indices > 0, indices - self.gap, indices)


@dataclass
class Arrays:
    """An argument that is a list of arrays."""

    operands: list[Operand]


class Addresses(Arrays):
    """An int64 array of the addresses of other operands, which the call reaches only through it."""


@lru_cache(maxsize=256)
def row_major(shape: tuple[int, ...], padding: int = 0) -> tuple[int, ...]:
    """Strides, with `padding` elements after every run of each axis."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step = step * max(size, 1) + padding
    return tuple(reversed(strides))


def read(dtype: DType, values: ArrayLike) -> Operand:
    return Operand(dtype, dtype.encode(values))


def updated(dtype: DType, values: ArrayLike) -> Operand:
    return Operand(dtype, dtype.encode(values), Role.UPDATED)


def written(dtype: DType, shape: tuple[int, ...]) -> Operand:
    return Operand(dtype, np.broadcast_to(np.zeros((), dtype.raw), shape), Role.WRITTEN)


def given(arguments: dict[str, Any], name: str, default: Any = None) -> Any:
    value = arguments.get(name, OMITTED)
    return default if value is OMITTED or value is None else value


def values_given(arguments: dict[str, Any], name: str) -> Any:
    """Those of an optional array, or None."""
    return operand.values if (operand := given(arguments, name)) else None


def operands_of(arguments: dict[str, Any]) -> dict[str, Operand]:
    """Every array of a call, under the first name that it has."""
    named: dict[str, Operand] = {}
    for name, value in arguments.items():
        if isinstance(value, Arrays):
            named |= {f"{name}[{i}]": operand for i, operand in enumerate(value.operands)}
        elif isinstance(value, Operand) and value not in named.values():
            named[name] = value
    return named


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


# Ways to lay an operand out in memory. Each has broken a real kernel.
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
