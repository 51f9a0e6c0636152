"""Copy tensors from one file to another, padding them on the way, a bounded chunk at a time."""

import itertools
import math
import struct
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO

import numpy as np
from numpy.typing import NDArray

from kernelproof.errors import UsageError
from kernelproof.pad.header import ITEM_BYTES
from kernelproof.pad.plan import Growth

# Padding shifts data off its pages. Plain reads and writes of this size then beat copy_file_range.
# From 2 MiB on, Linux caches a write in huge pages, which can take three times as long to fill.
CHUNK_BYTES = 1 << 20
_BUFFERS = 8  # filled in turn, while all the others may be waiting to be written


class Stream:
    """Appends to `target`, and tells `advance` of every byte. A thread writes while this one reads.

    Leaving its `with` block waits for the last write.
    """

    def __init__(self, source: FileIO, target: FileIO, advance: Callable[[int], None]) -> None:
        self._source, self._target, self._advance = source, target, advance
        self._buffers = itertools.cycle(np.empty((_BUFFERS, CHUNK_BYTES), np.uint8))
        self._writer = ThreadPoolExecutor(1)
        self._pending: deque[Future[int]] = deque()

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure:
                self._wait(0)
        finally:
            self._writer.shutdown(cancel_futures=True)

    def write(self, data: bytes | NDArray[np.uint8]) -> None:
        """`data` must stay as it is until _BUFFERS - 1 more writes have been asked for."""
        view = memoryview(data if isinstance(data, bytes) else data.data).cast("B")
        self._pending.append(self._writer.submit(self._write_all, view))
        self._wait(_BUFFERS - 1)

    def copy(self, offset: int, size: int) -> None:
        for start in range(0, size, CHUNK_BYTES):
            self.write(self._read(offset + start, min(size - start, CHUNK_BYTES)))

    def pad(self, growth: Growth) -> None:
        """Write a tensor as lines that each hold the growing axis once: its rows, or all of it."""
        tensor, dim = growth.tensor, growth.rule.dim
        item = _encode(growth.fill, tensor.dtype)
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

        # Short lines go many at a time, through buffers whose dummy entries are set once.
        batch = min(lines, CHUNK_BYTES // new)
        dummies = np.frombuffer(item * (batch * new // len(item)), np.uint8).reshape(batch, new)
        buffers = itertools.cycle(dummies.copy() for _ in range(_BUFFERS))
        for line in range(0, lines, batch):
            count = min(batch, lines - line)
            real = self._read(tensor.offset + line * old, count * old).reshape(count, old)
            padded = next(buffers)[:count]
            for source, target, length in runs:
                padded[:, target : target + length] = real[:, source : source + length]
            self.write(padded)

    def _wait(self, most_pending: int) -> None:
        while len(self._pending) > most_pending:
            self._advance(self._pending.popleft().result())

    def _write_all(self, data: memoryview) -> int:
        rest = data
        while rest:
            rest = rest[self._target.write(rest) :]
        return len(data)

    def _fill(self, item: bytes, size: int) -> None:
        chunk = item * (min(size, CHUNK_BYTES) // len(item))
        for start in range(0, size, CHUNK_BYTES):
            self.write(chunk[: size - start])

    def _read(self, offset: int, size: int) -> NDArray[np.uint8]:
        """Into the next buffer. That one is free, as every read is followed by a write."""
        data: NDArray[np.uint8] = next(self._buffers)[:size]
        rest = data.data
        self._source.seek(offset)
        while rest:
            if not (count := self._source.readinto(rest)):
                raise UsageError(f"{self._source.name} became shorter while it was being read")
            rest = rest[count:]
        return data


def _encode(fill: float, dtype: str) -> bytes:
    """Without ml_dtypes, whose import can take as long as copying a gigabyte."""
    if fill == 0:
        return bytes(ITEM_BYTES[dtype])
    if dtype == "BF16":
        return struct.pack("<f", fill)[2:]  # the upper half of an fp32
    return struct.pack({"U8": "B", "F16": "<e", "F32": "<f"}[dtype], fill)
