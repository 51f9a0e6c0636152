"""Copy tensors from one file to another, padding them on the way, a bounded chunk at a time."""

import itertools
import math
import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from io import FileIO
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelproof.errors import UsageError
from kernelproof.pad.formats import Content
from kernelproof.pad.geometry import Axis, ceil_div
from kernelproof.pad.header import ITEM_BYTES, Tensor
from kernelproof.pad.plan import Growth
from kernelproof.pad.rules import COLUMNS

# Padding shifts data off its pages. Plain reads and writes of this size then beat copy_file_range.
# From 2 MiB on, Linux caches a write in huge pages, which can take three times as long to fill.
CHUNK_BYTES = 1 << 20
_BUFFERS = 8  # filled in turn, while all the others may be waiting to be written
_NUMPY = {"F32": "<f4", "F16": "<f2", "I32": "<i4", "I64": "<i8"}

Bytes = NDArray[np.uint8]


class _Lines(NamedTuple):
    """A tensor as lines that each hold the growing axis once: its rows, or all of it. In bytes."""

    number: int
    old: int
    new: int
    runs: list[tuple[int, int, int]]  # source, target, length
    gaps: list[tuple[int, int]]  # before each run, and after the last
    item: np.unsignedinteger[Any]  # the bits of a dummy entry

    @classmethod
    def of(cls, growth: Growth) -> "_Lines":
        tensor, dim = growth.split.tensors[0], growth.split.dim
        item = _encode(growth.fill, tensor.dtype)
        step = math.prod(tensor.shape[dim + 1 :]) * len(item)
        old, new = tensor.shape[dim] * step, growth.shape[dim] * step
        runs = [(m.source * step, m.target * step, m.length * step) for m in growth.moves]
        ends = [0, *(target + length for _, target, length in runs)]
        gaps = list(zip(ends, [*(target for _, target, _ in runs), new], strict=True))
        bits = np.frombuffer(item, f"u{len(item)}")[0]
        return cls(math.prod(tensor.shape[:dim]), old, new, runs, gaps, bits)


class Stream:
    """Appends to `target`, and tells `advance` of every byte. A thread writes while this one reads.

    Leaving its `with` block waits for the last write.
    """

    def __init__(self, source: FileIO, target: FileIO, advance: Callable[[int], None]) -> None:
        self._source, self._target, self._advance = source, target, advance
        self._scratch, *buffers = np.empty((_BUFFERS + 1, CHUNK_BYTES), np.uint8)
        self._buffers = itertools.cycle(buffer.data for buffer in buffers)
        self._buffer, self._used = next(self._buffers), 0
        self._writer = ThreadPoolExecutor(1)
        self._pending: deque[Future[int]] = deque()
        self._padders: dict[Growth, Callable[[Tensor], None]] = {}  # thousands share each

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if not failure:
                self._flush(most_pending=0)
        finally:
            self._writer.shutdown(cancel_futures=True)
            self._padders.clear()  # they refer to this stream, and would keep its buffers alive

    def write(self, data: bytes) -> None:
        for start, room in self._rooms(len(data)):
            room[:] = data[start : start + len(room)]

    def copy(self, offset: int, size: int) -> None:
        for start, room in self._rooms(size):
            self._read(offset + start, room)

    def pad(self, tensor: Tensor, growth: Growth) -> None:
        if not (pad := self._padders.get(growth)):
            pad = self._padders[growth] = self._padder(growth)
        pad(tensor)

    def _padder(self, growth: Growth) -> Callable[[Tensor], None]:
        content = growth.split.part.content
        if content is Content.SHAPE:
            return lambda t: self.write(np.array(growth.matrix, _NUMPY[t.dtype]).tobytes())
        if content is Content.GROUP_INDEX:
            return lambda tensor: self._pad_group_index(tensor, growth)
        if growth.split.rule.axis is Axis.VOCABULARY:
            return lambda tensor: self._pad_table(tensor, growth)
        lines = _Lines.of(growth)
        if lines.new > CHUNK_BYTES:
            return partial(self._pad_long_lines, lines)
        if lines.number > 1:
            return partial(self._pad_short_lines, lines)
        size = lines.item.itemsize
        fills = [(a, b, lines.item.tobytes() * ((b - a) // size)) for a, b in lines.gaps if a < b]
        return partial(self._pad_short_line, lines, fills)

    def _pad_long_lines(self, lines: _Lines, tensor: Tensor) -> None:
        for line in range(lines.number):
            for (start, end), run in itertools.zip_longest(lines.gaps, lines.runs):
                self._fill(lines.item, end - start)
                if run:
                    self.copy(tensor.offset + line * lines.old + run[0], run[2])

    def _pad_short_lines(self, lines: _Lines, tensor: Tensor) -> None:
        """Many at a time."""
        count, old, new, runs, gaps, item = lines
        size = item.itemsize
        for start, room in self._rooms(count * new, unit=new):
            padded = np.frombuffer(room, np.uint8).reshape(-1, new)
            real = self._scratch[: len(padded) * old]
            self._read(tensor.offset + start // new * old, real.data)
            real = real.reshape(-1, old)
            for source, target, length in runs:
                padded[:, target : target + length] = real[:, source : source + length]
            for first, end in gaps:
                if first < end:
                    padded.view(item.dtype)[:, first // size : end // size].fill(item)

    def _pad_short_line(
        self, lines: _Lines, fills: list[tuple[int, int, bytes]], tensor: Tensor
    ) -> None:
        """Without numpy, whose calls would cost more than the copying."""
        room = self._room(lines.new, unit=lines.new)
        for source, target, length in lines.runs:
            self._read(tensor.offset + source, room[target : target + length])
        for first, end, dummies in fills:
            room[first:end] = dummies

    def _pad_group_index(self, tensor: Tensor, growth: Growth) -> None:
        """Real columns follow their groups, in any order. Dummies fill the groups around them."""
        group = growth.split.format.group or growth.matrix[COLUMNS]
        real = self._array(tensor.offset, tensor.nbytes).view("<i4")
        padded = (np.arange(growth.matrix[COLUMNS]) // group).astype("<i4")
        moved = np.concatenate(
            [m.target // group + np.arange(ceil_div(m.length, group)) for m in growth.moves]
        )[: ceil_div(len(real), group)]
        if not 0 <= real.min() <= real.max() < len(moved):
            raise UsageError(f"{tensor} names groups outside the {len(moved)} that have scales")
        for source, target, length in growth.moves:
            padded[target : target + length] = moved[real[source : source + length]]
        self.write(padded.tobytes())

    def _pad_table(self, tensor: Tensor, growth: Growth) -> None:
        """A dummy token's row is the mean of the real ones, so its logit is the mean of theirs."""
        rows, width = tensor.shape
        row_bytes = tensor.nbytes // rows
        batch, total = max(CHUNK_BYTES // row_bytes, 1), np.zeros(width)
        for row in range(0, rows, batch):
            size = min(batch, rows - row) * row_bytes
            data = self._array(tensor.offset + row * row_bytes, size)
            total += _decode(data, tensor.dtype).reshape(-1, width).sum(0, np.float64)
            self.write(data.tobytes())
        mean = b"".join(_encode(value, tensor.dtype) for value in total / rows)
        for _ in range(growth.shape[0] - rows):
            self.write(mean)

    def _rooms(self, size: int, unit: int = 1) -> Iterator[tuple[int, memoryview]]:
        """Places for the next `size` bytes, in whole units, each with how many bytes precede it."""
        start = 0
        while start < size:
            yield start, (room := self._room(size - start, unit))
            start += len(room)

    def _room(self, most: int, unit: int) -> memoryview:
        """To be filled before the next is asked for."""
        if CHUNK_BYTES - self._used < unit:
            self._flush(most_pending=_BUFFERS - 1)
        first = self._used
        self._used += min(most, (CHUNK_BYTES - first) // unit * unit)
        return self._buffer[first : self._used]

    def _flush(self, most_pending: int) -> None:
        self._pending.append(self._writer.submit(self._write_all, self._buffer[: self._used]))
        self._buffer, self._used = next(self._buffers), 0
        while len(self._pending) > most_pending:
            self._advance(self._pending.popleft().result())

    def _write_all(self, data: memoryview) -> int:
        rest = data
        while rest:
            rest = rest[self._target.write(rest) :]
        return len(data)

    def _fill(self, item: np.unsignedinteger[Any], size: int) -> None:
        for _, room in self._rooms(size, unit=item.itemsize):
            np.frombuffer(room, item.dtype).fill(item)

    def _array(self, offset: int, size: int) -> Bytes:
        data = np.empty(size, np.uint8)
        self._read(offset, data.data)
        return data

    def _read(self, offset: int, rest: memoryview) -> None:
        while rest:
            if not (count := os.preadv(self._source.fileno(), [rest], offset)):
                raise UsageError(f"{self._source.name} became shorter while it was being read")
            rest, offset = rest[count:], offset + count


# Both do without ml_dtypes, whose import can take as long as copying a gigabyte.


def _encode(value: float, dtype: str) -> bytes:
    if dtype == "BF16":  # the upper half of an fp32, rounded
        bits = int.from_bytes(struct.pack("<f", value), "little") + 0x8000
        return bits.to_bytes(5, "little")[2:4]
    if dtype in ("F16", "F32"):
        return struct.pack("<e" if dtype == "F16" else "<f", value)
    return int(value).to_bytes(ITEM_BYTES[dtype], "little")


def _decode(data: Bytes, dtype: str) -> NDArray[Any]:
    if dtype == "BF16":
        return np.asarray(data.view("<u2").astype("<u4") << 16).view("<f4")
    return data.view(_NUMPY[dtype])
