"""Rotary embedding in fp32, right and wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelproof.catalog.rope.reference import pair_columns
from kernelproof.numerics.formats import Array
from kernelproof.specs import faults
from kernelproof.specs.faults import Rounding, fp32, nearest, truncated, unrounded
from kernelproof.specs.spec import Kernel, Mutants


@dataclass(frozen=True)
class Rope:
    """The right algorithm, with each step open to replacement."""

    position: Callable[[Array], Array] = lambda positions: positions
    style: Callable[[bool], bool] = lambda is_neox: is_neox
    angles: Callable[[Array, Array], tuple[Array, Array]] = lambda cos, sin: (cos, sin)
    round_product: Rounding = unrounded
    round_result: Rounding = nearest
    reuses_first_result: bool = False
    ignores_head_size: bool = False
    clears_the_rest: bool = False
    most_heads: int | None = None
    most_key_heads: int | None = None

    def __call__(
        self,
        positions: Array,
        query: Array,
        key: Array | None,
        cos_sin_cache: Array,
        is_neox: bool = True,
        head_size: int | None = None,
    ) -> None:
        at, rotated = self.position(positions.ravel()), cos_sin_cache.shape[1]
        if ((at < 0) | (at >= len(cos_sin_cache))).any():
            raise IndexError("a position is out of range")
        size = rotated if self.ignores_head_size or head_size is None else head_size
        size = query.shape[-1] if query.ndim == positions.ndim + 2 else size
        cos, sin = self.angles(*np.split(fp32(cos_sin_cache[at])[:, None], 2, -1))
        for array, most in ((query, self.most_heads), (key, self.most_key_heads)):
            if array is not None and array.size:
                heads = fp32(array).reshape(len(at), -1, size)
                self._turn(heads[:, :most], cos, sin, self.style(is_neox), array.dtype)
                array[...] = heads.reshape(array.shape)

    def _turn(self, heads: Array, cos: Array, sin: Array, is_neox: bool, dtype: object) -> None:
        def mix(x: Array, y: Array, signed_sin: Array) -> Array:
            total = self.round_product(x * cos, dtype) + self.round_product(y * signed_sin, dtype)
            return self.round_result(total, dtype)

        first, second = pair_columns(2 * cos.shape[-1], is_neox)
        a, b = heads[..., first].copy(), heads[..., second].copy()
        heads[..., first] = mix(a, b, -sin)
        heads[..., second] = mix(b, heads[..., first] if self.reuses_first_result else a, sin)
        if self.clears_the_rest:
            heads[..., 2 * cos.shape[-1] :] = 0


def _without_last_pair(cos: Array, sin: Array) -> tuple[Array, Array]:
    cos[..., -1], sin[..., -1] = 1, 0
    return cos, sin


def of_rotary_embedding() -> Mutants:
    bugs: dict[str, Kernel] = {
        "turns the other way": Rope(angles=lambda cos, sin: (cos, -sin)),
        "swaps cosines and sines": Rope(angles=lambda cos, sin: (sin, cos)),
        "leaves the last pair": Rope(angles=_without_last_pair),
        "reads the table through fp16": Rope(
            angles=lambda cos, sin: (nearest(cos, np.float16), nearest(sin, np.float16))
        ),
        "is always NeoX": Rope(style=lambda _: True),
        "counts positions from 0": Rope(position=lambda at: np.arange(len(at)) % 50),
        "keeps 16 bits of a position": Rope(position=lambda at: np.where(at > 0, at & 0xFFFF, at)),
        "turns with the element it just wrote": Rope(reuses_first_result=True),
        "takes rot for the head size": Rope(ignores_head_size=True),
        "clears what is past rot": Rope(clears_the_rest=True),
        "stops after 64 heads": Rope(most_heads=64),
        "turns one head of the key": Rope(most_key_heads=1),
        "truncates the result": Rope(round_result=truncated),
        "flushes subnormal results": Rope(round_result=faults.flushed),
        "takes a position as fp16": Rope(position=lambda at: np.where(at > 2048, at & ~1, at)),
        "wrong for 33 to 64 tokens": faults.in_band(Rope(), Rope(most_heads=1), 0, 33, 64),
        "stops at the grid limit": faults.within_grid_limit(Rope(), 1),
        "ignores strides": faults.reading_contiguously(1)(Rope()),
        "keeps the last call's table": faults.caching(Rope(), 3),
    }
    lapses = {
        "keeps 32 bits of a position": Rope(position=lambda at: at.astype(np.int32)),
        "wraps a negative position": Rope(position=lambda at: np.where(at < 0, at + 50, at)),
        "rounds ties away": Rope(round_result=faults.ties_away),
    }
    variants = {"one rounding": Rope(), "rounded products": Rope(round_product=nearest)}
    return Mutants(bugs, variants, lapses)
