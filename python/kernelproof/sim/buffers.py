"""The device's copies of one launch's arrays."""

from collections.abc import Iterable
from ctypes import byref, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelproof.sim.runtime import Runtime

_INFERRED_DIRECTION = 4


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

    def __init__(self, runtime: Runtime, arrays: Iterable[NDArray[Any]]) -> None:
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
            self._runtime.control.change("mark_uninitialised", self.address_of(array), array.nbytes)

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
