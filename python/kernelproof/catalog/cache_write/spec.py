"""reshape_paged_cache. A case's shape is [tokens, heads, head size]."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelproof.catalog.cache_write import mutants
from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP8, FP16, INT32, INT64, UINT8, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.kinds import contents
from kernelproof.specs.models import Model
from kernelproof.specs.operand import Role, read
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec

_SMALL = (9, 2, 64)
_TOKENS = {
    "": range(4, 17),
    "one-token": range(1, 2),
    "tens-of-tokens": range(17, 130),
    "hundreds-of-tokens": range(513, 545),
}
_HEADS = {"": range(2, 5), "one-head": range(1, 2), "many-heads": range(9, 41)}
_SIZES = {"": range(16, 129, 8), "large-heads": range(136, 577, 8)}
_STORAGES = {"cut-from-qkv": "cut", "padded": "padded", "ragged": "ragged"}


def _as_if_adjacent(slots: Array) -> Array:
    kept = slots >= 0
    return np.where(kept, slots[kept].min() + np.cumsum(kept) - 1, slots)


_AXES = (
    common_axes.dtypes("keys", (*FLOATS, FP8, UINT8)),
    common_axes.sizes(
        *("tokens", _TOKENS, "keys", 0),
        allowed=lambda tokens, heads, size: tokens[-1] * heads[-1] * size[-1] < 1_300_000,
    ),
    common_axes.sizes("heads", _HEADS, "keys", 1),
    common_axes.sizes("size", _SIZES, "keys", 2),
    common_axes.tail("keys"),
    Axis(
        "narrower",
        {"": 0, "narrower-values": 8},
        fault=faults.stopping("keys", 2, lambda size: size - 8),
    ),
    Axis(
        *("block_size", common_axes.BLOCK_SIZES),
        allowed=lambda block_size, heads: block_size.start <= 16 or heads.start < 9,
        matters=lambda tokens: tokens.start > 1,
        fault=lambda _: mutants.Reshape(
            place=lambda slots, size: (slots // max(size, 16), slots % 16 % size)
        ),
    ),
    Axis(
        *("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
        allowed=lambda gap, block_size, heads, size: (
            not gap or block_size[-1] * heads[-1] * size[-1] <= 16 * 4 * 128
        ),
        fault=lambda _: mutants.Reshape(place=lambda s, size: (s // size & 0xFFFF, s % size)),
    ),
    Axis(
        *("index_dtype", {"": INT32, "int64-slots": INT64}),
        matters=lambda tokens: tokens.start > 1,
        fault=faults.editing("slot_ids", lambda slots: slots.view(np.int32)[: len(slots)]),
    ),
    Axis(
        *("padding", {"": False, "padding": True}),
        allowed=lambda padding, tokens: not padding or tokens.start > 1,
        fault=lambda _: mutants.Reshape(kept=lambda slots: slots == slots),
    ),
    Axis(
        *("prompt", {"": False, "prompt": True}),
        matters=lambda tokens, block_size: tokens.start > 2 * block_size[-1] + 9,
        fault=faults.editing("slot_ids", _as_if_adjacent),
    ),
    Axis(
        *("storage", {"": "", **_STORAGES}),
        allowed=lambda storage, narrower: not (storage == "cut" and narrower),
        matters=lambda tokens: tokens.start > 1,
        fault=faults.reading_contiguously("values"),
        tags=("strides",),
        hardening=("ragged",),
    ),
)


class ReshapePagedCache(Spec):
    op = "reshape_paged_cache"

    def cases(self) -> Iterator[Case]:
        for dtype in (*FLOATS, FP8, UINT8):
            yield self.case("plain", dtype, (7, 3, 72), SETTINGS)
            yield self.case("padding", dtype, _SMALL, "padding", padding=True)
            yield self.case("int64-slots", dtype, _SMALL, "forms", index_dtype=INT64, padding=True)
            yield self.case("narrower-values", dtype, (5, 2, 192), "forms", value_size=128)
            yield self.case("wider-values", dtype, (5, 2, 64), "forms", HARDENING, value_size=136)
            yield self.case("any-bits", dtype, (9, 4, 512), "nan", HARDENING, data="any-bits")
        for size, dtype in itertools.product(kinds.edges(1024), (*FLOATS, UINT8)):
            yield self.case(f"head-size-{size}", dtype, (3, 3, size), "edges", block_size=2)
        for dtype in FLOATS:
            yield self.case("range", dtype, _SMALL, "range", data="range")
        for tokens, dtype in kinds.counts():
            yield self.case(f"tokens-{tokens}", dtype, (tokens, 1, 8), "edges", padding=tokens > 8)
        for heads, dtype in zip(kinds.edges(128, 4), itertools.cycle(FLOATS)):
            yield self.case(f"heads-{heads}", dtype, (3, heads, 16), "edges", block_size=2)
        for block_size in (1, 4, 8, 13, 32, 48, 64, 128, 256, 528, 1024):
            yield self.case(
                f"block-size-{block_size}", BF16, _SMALL, "edges", block_size=block_size
            )
        yield from self.model_cases()
        yield self.case("large", BF16, (4100, 8, 128), "large", suites=FULL)
        yield self.case("no-tokens", BF16, (0, 8, 128), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 1, 8), "grid")
        for label, beyond in (("past-the-cache", 0), ("beyond-int32", 2**32)):
            yield self.case(
                *(f"slot-{label}", FP16, _SMALL, "indices", HARDENING),
                refusal=IndexError,
                beyond=beyond,
                index_dtype=INT64,
            )
        for label, start in (("whole-blocks", 16), ("across-blocks", 5), ("all-padding", -40)):
            yield self.case(label, BF16, (32, 2, 16), "forms", run=start)
        yield self.case(
            *("vast-pool", BF16, _SMALL, "offsets", HARDENING), gap=2**31 // (16 * 2 * 64)
        )
        yield self.case("cut-from-qkv", FP16, _SMALL, "strides", cut=True)
        written, sources = ["key_cache", "value_cache"], ["keys", "values"]
        for case in kinds.layout_cases(self, (5, 3, 40), written, sources, block_size=4):
            is_odd = case.layouts.keys() & written and HARDENING not in case.tags  # no engine's is
            yield replace(case, tags=(*case.tags, HARDENING)) if is_odd else case

    def axes(self) -> Sequence[Axis]:
        return _AXES

    def axes_for(self, model: Model) -> Sequence[Axis]:
        sizes = {"heads": model.kv_heads, "size": model.cached_size, "tail": 0, "narrower": 0}
        return [
            Axis("dtype", {model.dtype.name: model.dtype, FP8.name: FP8}),
            Axis("model", {model.name: None}),
            *(Axis(name, {"": size}) for name, size in sizes.items()),
            Axis("block_size", common_axes.BLOCK_SIZES),
            Axis(
                *("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
                lambda gap, block_size: not gap or block_size[-1] <= common_axes.most_slots(model),
            ),
            Axis("tokens", _TOKENS),
            *(axis for axis in _AXES if axis.name in ("index_dtype", "padding")),
            Axis("prompt", {"": False, "prompt": True}),
            Axis("storage", {"": "", "cut-from-qkv": "cut"}, tags=("strides",)),
        ]

    def case_at(self, point: Point) -> Case:
        size, storage = point["size"] + point["tail"], str(point["storage"])
        names = "block_size", "gap", "index_dtype", "padding", "prompt"
        params = {name: point[name] for name in names}
        params |= {"value_size": size - 8} if point["narrower"] else {}
        strided = ("keys", "values") if storage in ("padded", "ragged") else ()
        return self.case(
            *("", point["dtype"], (point["tokens"], point["heads"], size)),
            layouts=dict.fromkeys(strided, storage),
            cut=storage == "cut",
            **params,
        )

    def cases_for(self, model: Model) -> Iterator[Case]:
        for run, tokens, dtype, suites in kinds.model_runs():
            shape = (tokens, model.kv_heads, model.cached_size)
            yield self.case(f"{model.name}-{run}", dtype, shape, "model", suites=suites)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        (tokens, heads, key_size), params = case.shape, case.params
        value_size, block_size = params.get("value_size", key_size), params.get("block_size", 16)
        blocks = tokens // block_size + 2
        capacity = blocks * block_size

        # The last slot is where -1 would wrap to, so padding leaves it alone and all else uses it.
        slots = 1 + rng.permutation(capacity - 2)[:tokens]
        slots[:1] = capacity - 1
        slots[1:2] = 0
        if params.get("prompt"):  # its slots run on within each block, and the blocks lie anywhere
            block, offset = np.divmod(np.arange(tokens) + max(block_size - 2, 0), block_size)
            slots = (blocks - 1 - block) * block_size + offset
        if params.get("padding"):
            slots[::3] = -1
            slots[-1] = -7
        if "run" in params:  # as a prompt's are; or a batch that is all padding
            slots = params["run"] + np.arange(tokens)
        if "beyond" in params:
            slots[-2] = params["beyond"] or capacity
            slots[1] = -1  # which frees the slot that 2³² wraps to
        keys = contents(case, rng, case.shape, Role.READ)
        values = contents(case, rng, (tokens, heads, value_size), Role.READ)
        if params.get("cut"):
            keys.buffer = values.buffer = "qkv"
            keys.strides = values.strides = (6 * heads * key_size, key_size, 1)
            keys.offset, values.offset = 4 * heads * key_size, 5 * heads * key_size
        key_cache, value_cache = (
            contents(case, rng, (blocks, block_size, heads, size), Role.UPDATED)
            for size in (key_size, value_size)
        )
        key_cache.gap = value_cache.gap = params.get("gap", 0)
        slots = key_cache.past_gap(slots // block_size) * block_size + slots % block_size
        return {
            "slot_ids": read(params.get("index_dtype", INT32), slots),
            "keys": keys,
            "values": values,
            "key_cache": key_cache,
            "value_cache": value_cache,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        slots, expected = arguments["slot_ids"].values, {}
        for source, name in (("keys", "key_cache"), ("values", "value_cache")):
            cache = arguments[name].bits.copy()
            blocks, block_size = arguments[name].shape[:2]
            kept = (slots >= 0) & (slots < blocks * block_size)
            block, offset = np.divmod(slots[kept], block_size)
            cache[arguments[name].in_bits(block), offset] = arguments[source].bits[kept]
            expected[name] = Exact(case.dtype, cache, ("block", "slot", "head", "column"))
        return expected

    def mutants(self) -> Mutants:
        return mutants.of_reshape_paged_cache()
