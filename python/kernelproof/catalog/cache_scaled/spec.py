"""Writes to a cache that may be FP8, and their mutants.

A case's shape is [tokens, heads, head size], or for MLA [tokens, latent, rotated]. Its parameters
are `cache` (FP8, UINT8, or None for the case's dtype), `block_size` and `gap`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.catalog.quantise.reference import MOST, to_fp8
from kernelproof.numerics.expected import EPS32, Exact, Expected
from kernelproof.numerics.formats import (
    BF16,
    FLOATS,
    FP8,
    FP8_E5M2,
    FP16,
    FP32,
    INT32,
    INT64,
    UINT8,
    Array,
)
from kernelproof.specs import common_axes, kinds, promises
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.faults import fp32, nearest
from kernelproof.specs.operand import OMITTED, Operand, Role, given, read
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, flag

_BUGS = (
    *("multiplies by the scale", "does not clamp", "truncates the result", "ignores the scale"),
    *("writes padding to the last slot", "skips only slot -1", "32-bit offsets"),
    *("takes fp8_e4m3 for e5m2", "scales a cache that is not FP8"),
)


def _written(
    case: Case, cache: Operand, slots: Array, parts: list[Operand], scale: Any, got: Operand
) -> Exact:
    """A quotient may be approximate, so a tie may go either way. SGLang also rounds it to the
    tokens' dtype, which moves it by that unit roundoff."""
    blocks, offsets = np.divmod(slots, cache.shape[1])
    kept = (slots >= 0) & (blocks < cache.shape[0])
    place, bits = (cache.in_bits(blocks[kept]), offsets[kept]), cache.bits.copy()
    rows = np.concatenate([part.bits[kept] for part in parts], -1).reshape(bits[place].shape)
    if scale:
        exact = parts[0].dtype.decode(rows) / scale.values.item()
        error = 6 * EPS32 + (0 if case.is_strict else parts[0].dtype.unit_roundoff)
        low, high = (FP8.encode(np.clip(exact * (1 + s * error), -MOST, MOST)) for s in (-1, 1))
        theirs = got.bits[place]
        is_right = (theirs == high) | (np.isnan(exact) & np.isnan(FP8.decode(theirs)))
        rows = np.where(is_right, theirs, low)
    bits[place] = rows
    return Exact(cache.dtype, bits)


def _in_fp8(rows: Array, kind: str, scale: Array, way: str) -> Array:
    x, factor = fp32(rows), 1 if way == "ignores the scale" else scale[0]
    if way == "takes fp8_e4m3 for e5m2" and kind == "fp8_e4m3":
        return (x / factor).astype(FP8_E5M2.numpy)
    if way == "rounds the quotient":
        x, factor = nearest(x / factor, rows.dtype), 1
    return to_fp8(np.where(np.isnan(x), np.inf, x) if way == "clamps NaN" else x, factor, way)


def _write(cache: Array, slots: Array, rows: Array, kind: str, scale: Any, way: str) -> None:
    if (slots >= cache.shape[0] * cache.shape[1]).any():
        raise IndexError("a slot is out of range")
    if kind != "auto":
        rows = _in_fp8(rows, kind, scale, way).view(cache.dtype)
    elif scale is not None and way == "scales a cache that is not FP8":
        rows = fp32(rows) / scale
    kept = slots != -1 if way == "skips only slot -1" else slots >= 0
    kept |= way == "writes padding to the last slot"
    blocks, offsets = np.divmod(slots[kept], cache.shape[1])
    blocks = blocks % (2**31 // cache[0].size) if way == "32-bit offsets" else blocks
    cache[blocks, offsets] = rows[kept].reshape(-1, *cache.shape[2:])


def _tokens(case: Case, rng: np.random.Generator, shape: tuple[int, ...]) -> Operand:
    """Once scaled, some are beyond FP8's range, and some are subnormal in it."""
    x = kinds.scaled_rows(rng, shape)
    x[..., 1::9] *= 2e-4
    if case.params.get("data") == "non-finite":
        kinds.plant_non_finite(rng, x)
    return read(case.dtype, x)


class _ScaledCache(Tabled):
    variants = ("by division", "by the reciprocal")
    lapses = ("rounds the quotient", "clamps NaN")
    first: str  # of the arrays that it reads

    def axes(self) -> list[Axis]:
        tokens = {"": range(4, 17), "one-token": range(1, 2), "tens-of-tokens": range(17, 90)}
        return [
            common_axes.dtypes(self.first),
            common_axes.sizes("tokens", tokens, self.first, 0),
            common_axes.tail(self.first),
            Axis("cache", {"": FP8, "bytes": UINT8, "unscaled": None}),
            Axis("block_size", {"": 16, "blocks-of-1": 1, "odd-blocks": range(3, 16, 2)}),
            Axis("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
            Axis("index_dtype", {"": INT64, "int32-slots": INT32}, hardening=("int32-slots",)),
            flag(
                *("padding", "padding", self.planting("writes padding to the last slot")),
                allowed=lambda padding, tokens: not padding or tokens.start > 1,
            ),
            common_axes.layout(self.first, lambda tokens: tokens.start > 1),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (7, 3, 72), *[SETTINGS] * (dtype == BF16))
        small = (5, 2, 64)
        yield from self.slices(small, self.sliced[0])
        yield self.case("non-finite", BF16, (7, 2, 64), "nan", HARDENING, data="non-finite")
        yield self.case("unused-scales", BF16, small, "edges", cache=None, has_scales=True)
        yield self.case("other-padding", BF16, small, "edges", HARDENING, padding=True, pad=-3)
        yield self.case("far-blocks", BF16, small, "offsets", block_size=4, is_far=True)
        yield self.case("no-tokens", BF16, (0, 2, 64), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 1, 8), "grid", suites=FULL)
        yield self.case(
            *("slot-past-the-end", BF16, (3, 2, 64), "indices", HARDENING),
            refusal=IndexError,
            is_past_end=True,
        )

    def promise_of(self, case: Case) -> promises.Promise | None:
        return super().promise_of(case) or (promises.TIES if self.options(case).cache else None)

    def cache(self, case: Case, rng: np.random.Generator, *row: int) -> Operand:
        o = self.options(case)
        shape, dtype = (
            (case.shape[0] // o.block_size + 3, o.block_size, *row),
            o.cache or case.dtype,
        )
        gap = 2**31 // math.prod(shape[1:]) if case.params.get("is_far") else o.gap
        return Operand(dtype, rng.integers(0, 100, shape, dtype.raw), Role.UPDATED, gap=gap)

    def slots(self, case: Case, rng: np.random.Generator, cache: Operand) -> Operand:
        """None is in the last block, where a slot of -1 would land."""
        o, (blocks, size) = self.options(case), cache.bits.shape[:2]
        blocks_of, offsets = np.divmod(rng.permutation((blocks - 1) * size)[: case.shape[0]], size)
        slots = cache.past_gap(blocks_of) * size + offsets
        slots[1 : len(slots) * o.padding - 1 + (not o.padding) : 3] = case.params.get("pad", -1)
        if case.params.get("is_past_end"):
            slots[1] = blocks * size
        return read(o.index_dtype, slots)

    def scaling(self, case: Case, **scales: float) -> Arguments:
        kind = {FP8: "fp8", UINT8: "fp8_e4m3", None: "auto"}[self.options(case).cache]
        has_scales = kind != "auto" or case.params.get("has_scales")  # vLLM always passes them
        arrays = {name: read(FP32, [it]) if has_scales else OMITTED for name, it in scales.items()}
        return {"kv_cache_dtype": kind, **arrays}


def _scale(arguments: Arguments, name: str) -> Any:
    return given(arguments, "kv_cache_dtype", "auto") != "auto" and arguments[name]


class ReshapeAndCacheFlash(_ScaledCache):
    op, first = "reshape_and_cache_flash", "key"
    shape_axes = ("tokens", "heads", "size")
    bugs = (*_BUGS, "takes k_scale for the values", "does not clamp the values")
    sliced = ("value", "key_cache", "value_cache")

    def axes(self) -> list[Axis]:
        heads = {"": range(2, 5), "one-head": range(1, 2), "many-heads": range(8, 10)}
        sizes = {"": range(16, 65, 8), "large-heads": range(128, 129)}
        return [
            *super().axes(),
            common_axes.sizes("heads", heads, "value", 1),
            common_axes.sizes("size", sizes, "value", 2),
        ]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        caches = {
            name: self.cache(case, rng, *case.shape[1:]) for name in ("key_cache", "value_cache")
        }
        return {
            **{name: _tokens(case, rng, case.shape) for name in ("key", "value")},
            **caches,
            "slot_mapping": self.slots(case, rng, caches["key_cache"]),
            **self.scaling(case, k_scale=0.011, v_scale=0.007),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        slots = arguments["slot_mapping"].values
        return {
            cache: _written(
                case,
                arguments[cache],
                slots,
                [arguments[name]],
                _scale(arguments, scale),
                results[cache],
            )
            for name, cache, scale in (
                ("key", "key_cache", "k_scale"),
                ("value", "value_cache", "v_scale"),
            )
        }

    def kernel(self, way: str) -> Kernel:
        def call(
            key: Array,
            value: Array,
            key_cache: Array,
            value_cache: Array,
            slot_mapping: Array,
            kv_cache_dtype: str = "auto",
            k_scale: Array | None = None,
            v_scale: Array | None = None,
        ) -> None:
            _write(key_cache, slot_mapping, key, kv_cache_dtype, k_scale, way)
            v_scale = k_scale if way == "takes k_scale for the values" else v_scale
            own = "does not clamp" if way == "does not clamp the values" else way
            _write(value_cache, slot_mapping, value, kv_cache_dtype, v_scale, own)

        return call


class ConcatAndCacheMla(_ScaledCache):
    op, first = "concat_and_cache_mla", "k_pe"
    shape_axes = ("tokens", "latent", "rotated")
    bugs = (*_BUGS, "puts the rotated part first")
    sliced = ("kv_c", "kv_cache")

    def axes(self) -> list[Axis]:
        latents = {"": range(32, 129, 8), "latent-512": range(512, 513)}
        return [
            *super().axes(),
            common_axes.sizes("latent", latents, "kv_c", 1),
            common_axes.sizes(
                "rotated", {"": range(16, 33, 8), "rope-64": range(64, 65)}, "k_pe", 1
            ),
            Axis("has_head", {"": False, "one-head": True}),
        ]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        tokens, latent, rotated = case.shape
        cache = self.cache(case, rng, *[1] * self.options(case).has_head, latent + rotated)
        return {
            "kv_c": _tokens(case, rng, (tokens, latent)),
            "k_pe": _tokens(case, rng, (tokens, rotated)),
            "kv_cache": cache,
            "slot_mapping": self.slots(case, rng, cache),
            **self.scaling(case, scale=0.011),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        parts, slots = [arguments["kv_c"], arguments["k_pe"]], arguments["slot_mapping"].values
        scale, got = _scale(arguments, "scale"), results["kv_cache"]
        return {"kv_cache": _written(case, arguments["kv_cache"], slots, parts, scale, got)}

    def kernel(self, way: str) -> Kernel:
        def call(
            kv_c: Array,
            k_pe: Array,
            kv_cache: Array,
            slot_mapping: Array,
            kv_cache_dtype: str = "auto",
            scale: Array | None = None,
        ) -> None:
            parts = (k_pe, kv_c) if way == "puts the rotated part first" else (kv_c, k_pe)
            _write(kv_cache, slot_mapping, np.concatenate(parts, -1), kv_cache_dtype, scale, way)

        return call
