"""block_copy, right and wrong."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs.spec import Kernel, Mutants


def _place_of(cache: Any, numel: int = 0, dtype: Any = None) -> tuple[int, int, int]:
    """Its address, the bytes from one block to the next, and those in a block."""
    if dtype is None:
        return cache.ctypes.data, cache.strides[0], cache[0].nbytes
    return int(cache), numel * dtype.itemsize, numel * dtype.itemsize


@dataclass(frozen=True)
class Copy:
    """The right algorithm, with each step open to replacement."""

    owner: Callable[[Array, Array], Array] = lambda ends, d: np.searchsorted(ends, d, "right")
    copies: Callable[[Array, Array], int] = lambda ends, dst: int(ends[-1])
    layers: Callable[[Array, Array], Any] = lambda keys, values: [*keys, *values]
    copied_bytes: Callable[[int], int] = lambda size: size
    block: Callable[[int], int] = int
    backwards: bool = False
    refuses: bool = True

    def __call__(
        self, keys: Any, values: Any, src: Array, dst: Array, ends: Array, *block: Any
    ) -> None:
        """`block` is its elements and their dtype, where the caches come as addresses."""
        blocks = 2**31 if block else len(keys[0])
        if self.refuses and not all(0 <= each < blocks for each in (*src.tolist(), *dst.tolist())):
            raise IndexError("a block is out of range")
        copies = self.copies(ends, dst) if len(ends) else 0
        sources = src[np.minimum(self.owner(ends, np.arange(copies)), len(src) - 1)]
        for cache in self.layers(keys, values):
            address, step, size = _place_of(cache, *block)
            for pair in zip(dst.tolist(), sources.tolist(), strict=False):
                if min(pair) >= 0 and max(pair) < blocks:
                    to, source = (address + self.block(each) * step for each in pair)
                    to, source = (source, to) if self.backwards else (to, source)
                    ctypes.memmove(to, source, self.copied_bytes(size))


def of_block_copy() -> Mutants:
    bugs: dict[str, Kernel] = {
        "takes cum_sum as exclusive": Copy(owner=lambda ends, d: np.searchsorted(ends, d, "left")),
        "miscounts an idle source": Copy(
            owner=lambda ends, d: np.searchsorted(np.unique(ends), d, "right")
        ),
        "copies to every destination": Copy(copies=lambda ends, dst: len(dst)),
        "stops at the grid limit": Copy(copies=lambda ends, dst: min(int(ends[-1]), 65_535)),
        "copies keys only": Copy(layers=lambda keys, values: keys),
        "stops after 64 layers": Copy(layers=lambda keys, values: [*keys[:64], *values[:64]]),
        "drops the tail past 16 bytes": Copy(copied_bytes=lambda size: size // 16 * 16),
        "copies whole vectors": Copy(copied_bytes=lambda size: -(-size // 16) * 16),
        "copies backwards": Copy(backwards=True),
    }
    return Mutants(bugs, {"refuses a bad block": Copy(), "skips it": Copy(refuses=False)})
