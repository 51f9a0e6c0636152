"""Copy tensors from one file to another, padding them on the way, a bounded chunk at a time."""

import errno
import math
import os
from collections.abc import Callable
from io import FileIO

import numpy as np
from numpy.typing import NDArray

from kernelproof.errors import UsageError
from kernelproof.pad.dtypes import NUMPY_DTYPES
from kernelproof.pad.plan import Growth

CHUNK_BYTES = 1 << 20  # small enough to stay in the cache between the read and the write
_KERNEL_CHUNK_BYTES = 64 << 20
_NO_KERNEL_COPY = (errno.EXDEV, errno.ENOSYS, errno.EINVAL, errno.EOPNOTSUPP, errno.EPERM)


class Stream:
    """Appends to `target`, and tells `advance` of every byte."""

    def __init__(self, source: FileIO, target: FileIO, advance: Callable[[int], None]) -> None:
        self._source, self._target, self._advance = source, target, advance
        self._in_kernel = hasattr(os, "copy_file_range")

    def write(self, data: bytes | NDArray[np.uint8]) -> None:
        rest = memoryview(data if isinstance(data, bytes) else data.data).cast("B")
        while rest:
            written = self._target.write(rest)
            rest = rest[written:]
            self._advance(written)

    def copy(self, offset: int, size: int) -> None:
        end = offset + size
        while offset < end and self._in_kernel:
            offset += self._kernel_copy(offset, min(end - offset, _KERNEL_CHUNK_BYTES))
        for start in range(offset, end, CHUNK_BYTES):
            self.write(self._read(start, min(end - start, CHUNK_BYTES)))

    def pad(self, growth: Growth) -> None:
        """Write a tensor as lines that each hold the growing axis once: its rows, or all of it."""
        tensor, dim = growth.tensor, growth.rule.dim
        item = np.array(growth.fill).astype(NUMPY_DTYPES[tensor.dtype]).tobytes()
        lines = math.prod(tensor.shape[:dim])
        step = math.prod(tensor.shape[dim + 1 :]) * len(item)
        old, new = tensor.shape[dim] * step, growth.shape[dim] * step
        runs = [(m.source * step, m.target * step, m.length * step) for m in growth.moves]

        if new > CHUNK_BYTES:
            for line in range(lines):
                written = 0
                for source, target, length in runs:
                    self._fill(item, target - written)
                    self.copy(tensor.offset + line * old + source, length)
                    written = target + length
                self._fill(item, new - written)
            return

        # Short lines go many at a time, through a buffer whose dummy entries are set once.
        batch = min(lines, CHUNK_BYTES // new)
        padded = np.frombuffer(bytearray(item) * (batch * new // len(item)), np.uint8)
        padded = padded.reshape(batch, new)
        for line in range(0, lines, batch):
            count = min(batch, lines - line)
            real = self._read(tensor.offset + line * old, count * old).reshape(count, old)
            for source, target, length in runs:
                padded[:count, target : target + length] = real[:, source : source + length]
            self.write(padded[:count])

    def _fill(self, item: bytes, size: int) -> None:
        chunk = item * (min(size, CHUNK_BYTES) // len(item))
        for start in range(0, size, CHUNK_BYTES):
            self.write(chunk[: size - start])

    def _kernel_copy(self, offset: int, size: int) -> int:
        try:
            copied = os.copy_file_range(self._source.fileno(), self._target.fileno(), size, offset)
        except OSError as error:
            if error.errno not in _NO_KERNEL_COPY:
                raise
            copied = 0
        # Some file systems decline by copying nothing. Reading then tells that from a short file.
        self._in_kernel = copied > 0
        self._advance(copied)
        return copied

    def _read(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        rest = data.data
        self._source.seek(offset)
        while rest:
            if not (count := self._source.readinto(rest)):
                raise UsageError(f"{self._source.name} became shorter while it was being read")
            rest = rest[count:]
        return data
