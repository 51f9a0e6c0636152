"""A call's arguments, placed on a device so that the call can be made and inspected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.device.base import Device
from kernelproof.numerics.formats import INT64, Array, DType
from kernelproof.specs.operand import OMITTED, Addresses, Arrays, Operand, operands_of, read
from kernelproof.specs.spec import Arguments, Kernel
from kernelproof.verify.trial.buffer import Buffer

# 16-bit patterns for all memory that holds no input. Each buffer adds its number, so that a stray
# copy from one guard to another shows. The first is NaN in every float type, and spoils whatever
# reads it. The second is finite, and shows a stray write that would have kept a NaN as it was.
NAN_POISON, FINITE_POISON = 0xFFC1, 0x4241
_DISTINCT_POISONS = 60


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
    """What a call returned, by these names. TypeError if that is not so many arrays."""
    arrays = returned if isinstance(returned, tuple | list) else (returned,)
    if names and len(arrays) != len(names):
        raise TypeError(f"{len(arrays)} values, expected {', '.join(names)}")
    return {name: Operand(*fetch(array)) for name, array in zip(names, arrays, strict=False)}
