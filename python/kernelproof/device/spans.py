"""The bytes that a strided view covers, so that a far one is copied without its gaps."""

from collections.abc import Iterable, Iterator

import numpy as np

from kernelproof.device.host import lazy_bytes
from kernelproof.numerics.formats import Array

_FAR = 16 << 20  # a wider gap is left out

Span = tuple[int, int]  # the first byte, and one past the last
Axis = tuple[int, int]  # the stride in bytes, and the size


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
