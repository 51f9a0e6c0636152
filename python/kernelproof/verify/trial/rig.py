"""A call's arguments, placed on a device so that the call can be made and inspected."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.device.base import Device
from kernelproof.device.host import (
    Axis,
    Span,
    axes_of,
    merged,
    scratch_for_spans,
    spans_of,
    strided_view,
)
from kernelproof.numerics.formats import INT64, Array, DType
from kernelproof.specs.operand import OMITTED, Addresses, Arrays, Operand, Role, operands_of, read
from kernelproof.specs.spec import Arguments, Kernel

# 16-bit patterns for all memory that holds no input. Each buffer adds its number, so that a stray
# copy from one guard to another shows. The first is NaN in every float type, and spoils whatever
# reads it. The second is finite, and shows a stray write that would have kept a NaN as it was.
NAN_POISON, FINITE_POISON = 0xFFC1, 0x4241
_DISTINCT_POISONS = 60

_LEAST_GUARD, _MOST_GUARD = 4 << 10, 256 << 10
_ALIGNMENT = 256
_PIECE = 4 << 20


def _axes(operand: Operand) -> list[Axis]:
    return axes_of(operand.shape, operand.steps, operand.dtype.itemsize)


def _held(operand: Operand) -> Any:
    """The index that picks its bits out of the whole array."""
    return operand.past_gap(np.arange(len(operand.bits))) if operand.gap else ...


class Buffer:
    """One allocation: its operands, with guard bands around and between them."""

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


@dataclass
class Attempt:
    outputs: dict[str, Operand] = field(default_factory=dict)
    returned: Any = None
    error: Exception | None = None
    broke_the_device: bool = False
    findings: list[str] = field(default_factory=list)  # of the device itself
    damage: list[str] = field(default_factory=list)


class Rig:
    def __init__(self, device: Device, arguments: Arguments, is_guarded: bool = True) -> None:
        """A call that is timed has no guard bands, so that its arrays lie as its users' do."""
        self.device, self.arguments, self._is_guarded = device, arguments, is_guarded
        self.operands = operands_of(arguments)
        self.buffers: list[Buffer] = []
        self._buffer_of: dict[Operand, Buffer] = {}

    def __enter__(self) -> "Rig":
        groups: dict[str, dict[str, Operand]] = {}
        for name, operand in self.operands.items():
            groups.setdefault(operand.buffer or name, {})[name] = operand
        try:
            for group in groups.values():
                self._place(group)
            self._positional, self._keywords = self._bind()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for buffer in self.buffers:
            buffer.allocation.free()

    def _place(self, group: dict[str, Operand]) -> None:
        self.buffers.append(Buffer(self.device, group, self._is_guarded))
        self._buffer_of |= dict.fromkeys(group.values(), self.buffers[-1])

    def _bind(self) -> tuple[list[Any], dict[str, Any]]:
        positional, keywords, after_gap = [], {}, False
        for name, value in self.arguments.items():
            if value is OMITTED:
                after_gap = True
            elif after_gap:
                keywords[name] = self._on_device(name, value)
            else:
                positional.append(self._on_device(name, value))
        return positional, keywords

    def _on_device(self, name: str, value: Any) -> Any:
        if isinstance(value, Addresses):
            value = read(INT64, [self._buffer_of[each].address(each) for each in value.operands])
            self._place({name: value})
        if isinstance(value, Arrays):
            return [self._on_device(name, each) for each in value.operands]
        if isinstance(value, Operand):
            return self._buffer_of[value].array(value)
        return self.device.dtype_argument(value) if isinstance(value, DType) else value

    def fill(self, poison: int, contents: Arguments | None = None) -> None:
        """With its own inputs, or with other `contents`."""
        for number, buffer in enumerate(self.buffers):
            buffer.fill(poison + number % _DISTINCT_POISONS, operands_of(contents or {}))

    def call(self, kernel: Kernel) -> Any:
        return kernel(*self._positional, **self._keywords)

    def attempt(self, kernel: Kernel, poison: int, contents: Arguments | None = None) -> Attempt:
        self.fill(poison, contents)
        attempt = Attempt()
        try:
            attempt.returned = self.device.run(lambda: self.call(kernel))
        except Exception as error:
            attempt.error = error
        attempt.findings += self.device.take_findings()
        try:
            for buffer in self.buffers:
                outputs, damage = buffer.inspect()
                attempt.outputs |= outputs
                attempt.damage += [damage] if damage else []
        except Exception as error:  # after a failed launch, a device may refuse every copy
            attempt.error, attempt.broke_the_device = attempt.error or error, True
        return attempt

    def untouched(self, name: str, bits: Array) -> Array:
        """Which elements of an output still hold what the last attempt began with."""
        if name not in self.operands:  # it was returned
            return np.zeros(bits.shape, bool)
        same: Array = np.equal(bits, self._buffer_of[self.operands[name]].initial_bits(name))
        return same


def fetched(
    names: Sequence[str], returned: Any, fetch: Callable[[Any], tuple[DType, Array]]
) -> dict[str, Operand]:
    """What a call returned, by these names, but for an empty one. TypeError if that is not so
    many arrays."""
    arrays = returned if isinstance(returned, tuple | list) else (returned,)
    if names and len(arrays) != len(names):
        raise TypeError(f"{len(arrays)} values, expected {', '.join(names)}")
    named = zip(names, arrays, strict=False)
    return {name: Operand(*fetch(array), strides=_steps_of(array)) for name, array in named if name}


def _steps_of(array: Any) -> tuple[int, ...]:
    """Of a numpy array, a torch tensor or a device's own array, in elements."""
    if isinstance(array, np.ndarray):
        return tuple(stride // array.itemsize for stride in array.strides)
    return tuple(array.stride() if hasattr(array, "stride") else array.strides)
