"""One copy of a call's arguments on a device. Unlike the verifier's, it has no guard bands."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelproof.device.base import Allocation, Device
from kernelproof.device.host import strided_view
from kernelproof.numerics.formats import INT64, Array, DType
from kernelproof.specs.operand import OMITTED, Addresses, Operand, Role, operands_of, read
from kernelproof.specs.spec import Arguments

_POISON = 0xFF  # NaN in every float type

# Gives a device's array, or a dtype, in the form that a contender takes.
Convert = Callable[[Any], Any]


def extent(operand: Operand) -> int:
    """The bytes from its first element to its last. No workload has a negative stride."""
    last = sum((size - 1) * step for size, step in zip(operand.shape, operand.steps, strict=True))
    return (last + 1) * operand.dtype.itemsize


def _elements(image: Array, operand: Operand) -> Array:
    return strided_view(image, 0, operand.dtype.raw, operand.shape, operand.steps)


def _image(operand: Operand) -> Array:
    if operand.role is not Role.WRITTEN and operand.strides is None:
        return np.ascontiguousarray(operand.bits).reshape(-1).view(np.uint8)
    image = np.full(extent(operand), _POISON, np.uint8)
    if operand.role is not Role.WRITTEN:
        _elements(image, operand)[...] = operand.bits
    return image


class Placed:
    def __init__(self, device: Device, arguments: Arguments) -> None:
        self._device = device
        self._allocations: dict[Operand, Allocation] = {}
        operands = operands_of(arguments)
        self._outputs = {name: o for name, o in operands.items() if o.role is not Role.READ}
        for operand in operands.values():
            self._place(operand)
        self._arguments = {name: self._on_device(value) for name, value in arguments.items()}

    def _place(self, operand: Operand) -> None:
        self._allocations[operand] = self._device.allocate(extent(operand))
        self._allocations[operand].write(0, _image(operand))

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, Addresses):
            value = read(INT64, [self._allocations[each].address for each in value.operands])
            self._place(value)
        if isinstance(value, Operand):
            return self._allocations[value].array(0, value.dtype, value.shape, value.steps)
        return self._device.dtype_argument(value) if isinstance(value, DType) else value

    def bind(self, function: Callable[..., Any], convert: Convert) -> Any:
        """Calls `function` with the arguments: by position up to the first that is omitted."""
        positional, keywords, after_gap = [], {}, False
        for name, value in self._arguments.items():
            if value is OMITTED:
                after_gap = True
            elif after_gap:
                keywords[name] = convert(value)
            else:
                positional.append(convert(value))
        return function(*positional, **keywords)

    def reset_outputs(self) -> None:
        for operand in self._outputs.values():
            self._allocations[operand].write(0, _image(operand))

    def read_outputs(self) -> dict[str, Operand]:
        outputs = {}
        for name, operand in self._outputs.items():
            image = np.empty(extent(operand), np.uint8)
            self._allocations[operand].read(0, image)
            outputs[name] = Operand(operand.dtype, _elements(image, operand))
        return outputs

    def free(self) -> None:
        for allocation in self._allocations.values():
            allocation.free()
