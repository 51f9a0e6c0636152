"""reshape_paged_cache, right and wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.spec import Kernel, Mutants


def _bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


@dataclass(frozen=True)
class Reshape:
    """The right algorithm, with each step open to replacement."""

    slot: Callable[[Array], Array] = lambda slots: slots
    kept: Callable[[Array], Array] = lambda slots: slots >= 0
    place: Callable[[Array, int], Any] = np.divmod
    convert: Callable[[Array], Array] = lambda source: source
    columns: Callable[[int], int] = lambda size: size
    writes_values: bool = True
    refuses: bool = True  # as a CPU does; a GPU skips the entry

    def __call__(
        self, slot_ids: Array, keys: Array, values: Array, key_cache: Array, value_cache: Array
    ) -> None:
        slots, caches = self.slot(slot_ids), (key_cache, value_cache)
        inside = slots < caches[0].shape[0] * caches[0].shape[1]
        if self.refuses and not inside.all():
            raise IndexError("a slot is past the cache")
        kept = self.kept(slots) & inside
        for source, cache in zip((keys, values), caches[: 1 + self.writes_values], strict=False):
            block, offset = self.place(slots[kept], cache.shape[1])
            columns = self.columns(cache.shape[-1])
            bits = _bits(self.convert(source))
            _bits(cache)[block, offset, :, :columns] = bits[kept, :, :columns]


def of_reshape_paged_cache() -> Mutants:
    bugs: dict[str, Kernel] = {
        "wraps a negative slot": Reshape(kept=lambda slots: slots == slots),
        "skips only -1": Reshape(kept=lambda slots: slots != -1),
        "skips slot 0": Reshape(kept=lambda slots: slots > 0),
        "stops at the first padding": Reshape(kept=lambda s: np.logical_and.accumulate(s >= 0)),
        "stops at the grid limit": Reshape(kept=lambda s: (s >= 0) & (np.arange(len(s)) < 65_535)),
        "masks for the offset": Reshape(
            place=lambda slots, size: (slots // size, slots & size - 1)
        ),
        "drops the tail past 8": Reshape(columns=lambda size: size // 8 * 8),
        "does arithmetic on the data": Reshape(
            convert=lambda x: (faults.fp32(x) + 0).astype(x.dtype)
        ),
        "wrong for 17 to 32 tokens": faults.in_band(
            Reshape(), Reshape(writes_values=False), 0, 17, 32
        ),
        "does not write the values": Reshape(writes_values=False),
        "ignores strides": faults.reading_contiguously(2)(Reshape()),
        "keeps the last call's slots": faults.caching(Reshape(), 0),
    }
    lapses = {"keeps 32 bits of a slot": Reshape(slot=lambda slots: slots.astype(np.int32))}
    variants = {"refuses a bad slot": Reshape(), "skips it": Reshape(refuses=False)}
    return Mutants(bugs, variants, lapses)
