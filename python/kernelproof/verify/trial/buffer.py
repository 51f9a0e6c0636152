"""One allocation: its operands, with guard bands around and between them."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof.device.base import Device
from kernelproof.device.host import strided_view
from kernelproof.device.spans import Axis, Span, axes_of, merged, scratch_for_spans, spans_of
from kernelproof.numerics.formats import Array
from kernelproof.specs.operand import Operand, Role

_LEAST_GUARD, _MOST_GUARD = 4 << 10, 256 << 10
_ALIGNMENT = 256
_PIECE = 4 << 20


def _axes(operand: Operand) -> list[Axis]:
    return axes_of(operand.shape, operand.steps, operand.dtype.itemsize)


def _held(operand: Operand) -> Any:
    """The index that picks its bits out of the whole array."""
    return operand.past_gap(np.arange(len(operand.bits))) if operand.gap else ...


class Buffer:
    def __init__(self, device: Device, operands: dict[str, Operand], is_guarded: bool) -> None:
        self.operands = operands

        # Wide enough for a whole stray row, such as the one at index -1.
        strides = [abs(stride) for operand in operands.values() for stride, _ in _axes(operand)]
        guard = min(max([_LEAST_GUARD, *strides]), _MOST_GUARD)
        self.guard = -(-guard // _ALIGNMENT) * _ALIGNMENT if is_guarded else 0

        self.spans = merged([span for o in operands.values() for span in self._spans_of(o)])
        self.windows = merged(
            ((start - self.guard) // 8 * 8, (end + max(self.guard, 7)) // 8 * 8)
            for start, end in self.spans
        )
        self.size = self.windows[-1][1]
        self.before = scratch_for_spans(self.size)
        self.allocation = device.allocate(self.size)
        if all(operand.bits.size for operand in operands.values()):
            self.allocation.forbid(0, self.spans[0][0])
            self.allocation.forbid(self.spans[-1][1], self.size - self.spans[-1][1])

    def _start(self, operand: Operand) -> int:
        return self.guard + operand.offset * operand.dtype.itemsize

    def _spans_of(self, operand: Operand) -> Iterator[Span]:
        size, start = operand.dtype.itemsize, self._start(operand)
        if not operand.gap:
            return spans_of(start, _axes(operand), size)
        (count, *rest), steps = operand.bits.shape, operand.steps
        runs = (start, 1), (start + (operand.gap + 1) * steps[0] * size, count - 1)
        return itertools.chain.from_iterable(
            spans_of(first, axes_of((length, *rest), steps, size), size) for first, length in runs
        )

    def _view(self, memory: Array, operand: Operand) -> Array:
        return strided_view(
            memory, self._start(operand), operand.dtype.raw, operand.shape, operand.steps
        )

    def _get(self, memory: Array, operand: Operand) -> Array:
        bits: Array = self._view(memory, operand)[_held(operand)]
        return bits

    def _put(self, memory: Array, operand: Operand, bits: Array) -> None:
        self._view(memory, operand)[_held(operand)] = bits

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
                self._put(self.before, operand, contents.get(name, operand).bits)
        for start, end in self.windows:
            self.allocation.write(start, self.before[start:end])

    def initial_bits(self, name: str) -> Array:
        return self._get(self.before, self.operands[name])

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

    def inspect(self) -> tuple[dict[str, Operand], str]:
        """Each operand that may be written, as it is now, and what else changed, if anything."""
        if all(o.role is Role.READ for o in self.operands.values()) and self._is_unchanged():
            return {}, ""
        after = scratch_for_spans(self.size)
        for start, end in self.windows:
            self.allocation.read(start, after[start:end])

        # With the outputs put back as they were, nothing may differ.
        outputs = {}
        for name, operand in self.operands.items():
            if operand.role is not Role.READ:
                outputs[name] = Operand(operand.dtype, self._get(after, operand).copy())
                self._put(after, operand, self.initial_bits(name))
        for start, end in self.windows:
            if not np.array_equal(after[start:end], self.before[start:end]):
                changed = start + np.flatnonzero(after[start:end] != self.before[start:end])
                return outputs, self._describe(after, changed)
        return outputs, ""

    def _describe(self, after: Array, changed: Array) -> str:
        for name, operand in self.operands.items():
            differing = np.argwhere(self._get(after, operand) != self.initial_bits(name))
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
