"""Host memory as numpy arrays, and the bytes that a strided view of any memory covers."""

import mmap
import platform
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.device.base import Allocation, Device
from kernelproof.errors import UnsupportedError
from kernelproof.numerics.formats import Array, DType, dtype_named

_MAP_NORESERVE = 0x4000
_LEAST_LAZY = 16 << 20  # less is all used, and one fault for each page takes longer
_FAR = 16 << 20  # a wider gap is left out

Span = tuple[int, int]  # the first byte, and one past the last
Axis = tuple[int, int]  # the stride in bytes, and the size


def lazy_bytes(size: int) -> Array:
    """Zeros, aligned to a page, that take memory only where they are touched if they are many."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    flags |= mmap.MAP_POPULATE * (size < _LEAST_LAZY)
    try:
        return np.frombuffer(mmap.mmap(-1, size, flags=flags), np.uint8)
    except OSError as error:
        raise UnsupportedError(f"cannot map {size >> 20} MiB: {error.strerror}") from error


def strided_view(
    memory: Array, offset: int, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    """`offset` is in bytes and `strides` in elements."""
    itemsize = np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, memory.data, offset, [step * itemsize for step in strides])


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _numpy_type(dtype: DType) -> Any:
    try:
        return dtype.numpy
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"{dtype} needs ml_dtypes. Run `pip install ml_dtypes`.") from error


class HostAllocation(Allocation):
    def __init__(self, size: int) -> None:
        self.memory = lazy_bytes(size)
        self.address = self.memory.ctypes.data

    def write(self, offset: int, data: Array) -> None:
        self.memory[offset : offset + data.size] = data

    def read(self, offset: int, into: Array) -> None:
        into[:] = self.memory[offset : offset + into.size]

    def array(
        self, offset: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Any:
        return strided_view(self.memory, offset, _numpy_type(dtype), shape, strides)

    def free(self) -> None:
        del self.memory  # unmapped when its last array goes


class Host(Device):
    def __init__(self, name: str | None = None) -> None:
        self.name = cpu_name() if name is None else name

    def allocate(self, size: int) -> Allocation:
        return HostAllocation(size)

    def fetch(self, array: Any) -> tuple[DType, Array]:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"a {type(array).__name__}, expected a numpy array")
        dtype = dtype_named(array.dtype.name, array.dtype.itemsize)
        return dtype, array.view(dtype.raw).copy()

    def dtype_argument(self, dtype: DType) -> Any:
        return _numpy_type(dtype)


def axes_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> list[Axis]:
    """The axes of more than one element, the widest first. `strides` is in elements."""
    axes = [(step * itemsize, size) for step, size in zip(strides, shape, strict=True) if size > 1]
    return sorted(axes, key=lambda axis: -abs(axis[0]))


def spans_of(start: int, axes: list[Axis], itemsize: int) -> Iterator[Span]:
    """Byte ranges that cover a view, leaving out its far gaps."""
    reaches = [stride * (size - 1) for stride, size in axes]
    gaps = (abs(stride) - sum(map(abs, reaches[n + 1 :])) for n, (stride, _) in enumerate(axes))
    if any(gap > _FAR for gap in gaps):
        for index in range(axes[0][1]):
            yield from spans_of(start + index * axes[0][0], axes[1:], itemsize)
    else:
        below, above = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        yield start + below, start + above + itemsize


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch made one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def scratch_for_spans(size: int) -> Array:
    """Lazy only if it may hold a far gap: fresh pages take longer than a small case's call."""
    return np.empty(size, np.uint8) if size < _FAR else lazy_bytes(size)
