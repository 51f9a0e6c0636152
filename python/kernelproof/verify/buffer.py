"""One allocation: its operands, with guard bands around and between them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.device.base import Device
from kernelproof.device.host import lazy_bytes, strided_view
from kernelproof.dtypes import Array
from kernelproof.specs.operand import Operand, Role

_LEAST_GUARD, _MOST_GUARD = 4 << 10, 256 << 10
_ALIGNMENT = 256
_PIECE = 4 << 20
_FAR = 16 << 20  # a gap this wide is guarded only at its ends

Span = tuple[int, int]


def _axes(operand: Operand) -> list[tuple[int, int]]:
    """Each axis's stride in bytes and its size, the widest first."""
    strides = (step * operand.dtype.itemsize for step in operand.steps)
    axes = [axis for axis in zip(strides, operand.shape, strict=True) if axis[1] > 1]
    return sorted(axes, key=lambda axis: -abs(axis[0]))


def _spans(start: int, axes: list[tuple[int, int]], itemsize: int) -> Iterator[Span]:
    """Byte ranges that cover a view, leaving out its far gaps."""
    reaches = [stride * (size - 1) for stride, size in axes]
    if axes and abs(axes[0][0]) - sum(map(abs, reaches[1:])) > _FAR:
        for index in range(axes[0][1]):
            yield from _spans(start + index * axes[0][0], axes[1:], itemsize)
    else:
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        yield start + below, start + above + itemsize


def _scratch(size: int) -> Array:
    """Only its windows are ever used. Fresh pages would take longer than a small case's call."""
    return np.empty(size, np.uint8) if size < _FAR else lazy_bytes(size)


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


@dataclass
class Aftermath:
    outputs: dict[str, Array]  # the bits of each operand that may be written
    damage: str  # what else changed, or ""


class Buffer:
    def __init__(self, device: Device, operands: dict[str, Operand]) -> None:
        self.operands = operands

        # Wide enough for a whole stray row, such as the one at index -1.
        strides = [abs(stride) for operand in operands.values() for stride, _ in _axes(operand)]
        guard = min(max([_LEAST_GUARD, *strides]), _MOST_GUARD)
        self.guard = -(-guard // _ALIGNMENT) * _ALIGNMENT

        self.spans = _merged([span for o in operands.values() for span in self._spans_of(o)])
        self.windows = _merged(
            [
                ((start - self.guard) // 8 * 8, (end + self.guard) // 8 * 8)
                for start, end in self.spans
            ]
        )
        self.size = self.windows[-1][1]
        self.before = _scratch(self.size)
        self.allocation = device.allocate(self.size)
        if all(operand.bits.size for operand in operands.values()):
            self.allocation.forbid(0, self.spans[0][0])
            self.allocation.forbid(self.spans[-1][1], self.size - self.spans[-1][1])

    def _start(self, operand: Operand) -> int:
        return self.guard + operand.offset * operand.dtype.itemsize

    def _spans_of(self, operand: Operand) -> Iterator[Span]:
        return _spans(self._start(operand), _axes(operand), operand.dtype.itemsize)

    def _view(self, memory: Array, operand: Operand) -> Array:
        return strided_view(
            memory, self._start(operand), operand.dtype.raw, operand.shape, operand.steps
        )

    def address(self, operand: Operand) -> int:
        return self.allocation.address + self._start(operand)

    def array(self, operand: Operand) -> Any:
        return self.allocation.array(
            self._start(operand), operand.dtype, operand.shape, operand.steps
        )

    def fill(self, poison: int, contents: dict[str, Operand]) -> None:
        """Writes the inputs, and the 16-bit pattern `poison` everywhere else."""
        for start, end in self.windows:
            self.before[start:end].view(np.uint16)[:] = poison
        for name, operand in self.operands.items():
            if operand.role is not Role.WRITTEN:
                self._view(self.before, operand)[...] = contents.get(name, operand).bits
        for start, end in self.windows:
            self.allocation.write(start, self.before[start:end])

    def initial_bits(self, name: str) -> Array:
        return self._view(self.before, self.operands[name])

    def _is_unchanged(self) -> bool:
        """Reads a piece at a time, so that a large input costs no further copy."""
        piece = np.empty(min(self.size, _PIECE), np.uint8)
        for start, end in self.windows:
            for offset in range(start, end, _PIECE):
                due = self.before[offset : min(offset + _PIECE, end)]
                self.allocation.read(offset, piece[: due.size])
                if not np.array_equal(piece[: due.size].view(np.uint64), due.view(np.uint64)):
                    return False
        return True

    def inspect(self) -> Aftermath:
        if all(o.role is Role.READ for o in self.operands.values()) and self._is_unchanged():
            return Aftermath({}, "")
        after = _scratch(self.size)
        for start, end in self.windows:
            self.allocation.read(start, after[start:end])

        # With the outputs put back as they were, nothing may differ.
        outputs = {}
        for name, operand in self.operands.items():
            if operand.role is not Role.READ:
                outputs[name] = self._view(after, operand).copy()
                self._view(after, operand)[...] = self.initial_bits(name)
        for start, end in self.windows:
            if not np.array_equal(after[start:end], self.before[start:end]):
                changed = start + np.flatnonzero(after[start:end] != self.before[start:end])
                return Aftermath(outputs, self._describe(after, changed))
        return Aftermath(outputs, "")

    def _describe(self, after: Array, changed: Array) -> str:
        for name, operand in self.operands.items():
            differing = np.argwhere(self._view(after, operand) != self.initial_bits(name))
            if len(differing):
                return (
                    f"the input {name} was changed in {len(differing)} elements, "
                    f"first at {differing[0].tolist()}"
                )
        names, first = " and ".join(self.operands), int(changed[0])
        if first < self.spans[0][0]:
            place = f"{self.spans[0][0] - first} bytes before the start of {names}"
        elif first >= self.spans[-1][1]:
            place = f"{first - self.spans[-1][1]} bytes past the end of {names}"
        else:
            place = f"in a gap between the rows of {names}, {first - self.spans[0][0]} bytes in"
        return f"{len(changed)} bytes outside the outputs were written, first {place}"
