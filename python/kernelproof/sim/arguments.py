"""One launch's arguments as the device gets them: copies of arrays, and numbers as bytes."""

import re
from collections.abc import Iterable
from ctypes import byref, c_double, c_float, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelproof.sim.control import PrivateRuntime

_INFERRED_DIRECTION = 4
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)


def _span(array: NDArray[Any]) -> tuple[int, int]:
    """From the host address of its lowest byte to that after its highest."""
    if array.dtype.hasobject:
        raise ValueError("an array must hold numbers, not Python objects")
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    begin = array.ctypes.data + sum(reach for reach in reaches if reach < 0)
    return begin, begin + (sum(map(abs, reaches)) + array.itemsize if array.size else 0)


@dataclass
class _Region:
    begin: int
    end: int
    shift: int = 0  # from a host address to the device's


class Buffers:
    """Each array keeps its strides, and arrays that overlap on the host do so on the device."""

    def __init__(self, runtime: PrivateRuntime, arrays: Iterable[NDArray[Any]]) -> None:
        self._runtime = runtime
        self._arrays = [array for array in arrays if array.size]
        self._regions: list[_Region] = []
        for begin, end in sorted(map(_span, self._arrays)):
            if self._regions and begin < self._regions[-1].end:
                self._regions[-1].end = max(self._regions[-1].end, end)
            else:
                self._regions.append(_Region(begin, end))
        for region in self._regions:
            pointer, nbytes = c_void_p(), region.end - region.begin
            runtime.call("cudaMalloc", byref(pointer), c_size_t(nbytes))
            region.shift = (pointer.value or 0) - region.begin
            self._copy(region.begin + region.shift, region.begin, nbytes)

    def address_of(self, array: NDArray[Any]) -> int:
        return array.ctypes.data + self._shift(array) if array.size else 0

    def mark_uninitialised(self, array: NDArray[Any]) -> None:
        if array.size and not array.flags.forc:
            for part in array if array.ndim > 1 else array[:, None]:
                self.mark_uninitialised(part)
        else:
            self._runtime.change("mark_uninitialised", self.address_of(array), array.nbytes)

    def read_back(self) -> None:
        for array in self._arrays:
            if array.flags.writeable:
                begin, end = _span(array)
                self._copy(begin, begin + self._shift(array), end - begin)

    def lost_writes(self, array: NDArray[Any]) -> bool:
        """Whether it is read-only, and differs from its copy after `read_back`."""
        if array.flags.writeable or not array.size:
            return False
        begin, end = _span(array)
        span = np.empty(end - begin, np.uint8)
        self._copy(span.ctypes.data, begin + self._shift(array), span.nbytes)
        offset = array.ctypes.data - begin
        copy: NDArray[Any] = np.ndarray(array.shape, array.dtype, span.data, offset, array.strides)
        return copy.tobytes() != array.tobytes()

    def _shift(self, array: NDArray[Any]) -> int:
        return next(at.shift for at in self._regions if at.begin <= array.ctypes.data < at.end)

    def _copy(self, to: int, source: int, nbytes: int) -> None:
        self._runtime.call(
            "cudaMemcpy", c_void_p(to), c_void_p(source), c_size_t(nbytes), _INFERRED_DIRECTION
        )


def declared_kinds(image: bytes, kernel: str, count: int) -> list[type | None]:
    """int or float. Only PTX says, and not of structs or of `.b32` and its kin."""
    entry = re.search(rb"\.entry\s+%b\s*\(([^)]*)\)" % re.escape(kernel.encode()), image)
    declarations = _COMMENT.sub(b"", entry[1]).split(b",") if entry else []
    return [*map(_kind, declarations)] if len(declarations) == count else [None] * count


def _kind(declaration: bytes) -> type | None:
    scalar = re.fullmatch(rb"\s*\.param\s+\.([fsu])\d+\s+[\w$%]+\s*", declaration)
    if scalar is None:
        return None
    return float if scalar[1] == b"f" else int


def encode(value: object, size: int, kind: type | None) -> bytes | None:
    """None if the value does not fit the parameter."""
    if isinstance(value, np.generic):
        value = value.tobytes()
    elif isinstance(value, int) and kind is not float:
        if -(256**size) // 2 <= value < 256**size:
            value = value.to_bytes(size, "little", signed=value < 0)
    elif isinstance(value, int | float) and kind is not int and size in (4, 8):
        value = bytes(c_float(value) if size == 4 else c_double(value))
    return value if isinstance(value, bytes) and len(value) == size else None
