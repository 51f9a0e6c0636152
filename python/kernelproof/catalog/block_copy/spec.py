"""block_copy. A case's shape is [layers, destinations, elements in a block]."""

import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kernelproof.catalog.block_copy import mutants
from kernelproof.numerics.expected import Exact, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP8, FP16, INT32, UINT8
from kernelproof.specs import common_axes, kinds
from kernelproof.specs.axes import Axis, Fault, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.kinds import contents
from kernelproof.specs.models import Model
from kernelproof.specs.operand import Addresses, Arrays, Operand, Role, read
from kernelproof.specs.spec import Arguments, Kernel, Mutants, Results, Spec

_LAYERS = {"": range(2, 5), "one-layer": range(1, 2), "many-layers": range(33, 81)}
_COPIES = {"": range(2, 9), "one-copy": range(1, 2), "many-copies": range(33, 131)}
_SIZES = {"": range(16, 1025, 8), "large-blocks": range(8200, 33_000, 8)}


def _planted(**steps: Any) -> Fault:
    return lambda _: mutants.Copy(**steps)


_AXES = (
    Axis(
        "dtype",
        {dtype.name: dtype for dtype in (*FLOATS, FP8, UINT8)},
        fault=_planted(copied_bytes=lambda size: size // 2),
    ),
    Axis(
        *("layers", _LAYERS),
        allowed=lambda layers, copies, size: layers[-1] * copies[-1] * size[-1] < 1_100_000,
        fault={"many-layers": _planted(layers=lambda keys, values: [*keys[:32], *values[:32]])},
        costly=("many-layers",),
    ),
    Axis(
        *("copies", _COPIES),
        fault={"many-copies": _planted(copies=lambda ends, _: min(int(ends[-1]), 32))},
        costly=("many-copies",),
    ),
    Axis("size", _SIZES, fault=_planted(copied_bytes=partial(min, 4096)), costly=("large-blocks",)),
    Axis(
        "tail", {"": 0, "tail": range(1, 8, 2)}, fault=_planted(copied_bytes=lambda n: n - 1 & ~7)
    ),
    Axis(
        *("idle", {"": False, "idle-sources": True}),
        fault=_planted(owner=lambda ends, d: np.searchsorted(np.unique(ends), d, "right")),
    ),
    Axis(
        *("gap", {"": 0, "large-pool": common_axes.LARGE_POOL}),
        allowed=lambda gap, layers, size: not gap or layers[-1] * size[-1] <= 4096,
        fault=_planted(block=lambda block: block & 0xFFFF),
    ),
    Axis("by_address", {"": False, "by-address": True}),
    Axis("storage", {"": "", **{word: word for word in ("heads", "narrower-values", "fused-kv")}}),
)


def _caches(case: Case, rng: np.random.Generator, blocks: int) -> list[Operand]:
    """Each layer's keys, then each one's values. An address can stand only for a dense one."""
    layers, _, numel = case.shape
    storage = "" if case.params.get("by_address", True) else case.params.get("storage")
    forms: dict[str, list[tuple[int, ...]]] = {
        "heads": [(2, 2, numel // 4 + 1)] * 2,
        "narrower-values": [(numel,), (numel // 2 + 1,)],
    }
    shapes = forms.get(storage or "", [(numel,)] * 2)
    caches = [
        contents(case, rng, (blocks, *s), Role.UPDATED) for s in shapes for _ in range(layers)
    ]
    for number, cache in enumerate(caches):
        cache.gap = case.params.get("gap", 0)
        if storage == "fused-kv":
            cache.buffer, cache.strides = f"layer {number % layers}", (2 * numel, 1)
            cache.offset = number // layers * numel
    for cache in (caches[0], caches[-1]):  # one layer's keys, and another's values
        cache.offset += case.params.get("offset", 0)
    return caches


class BlockCopy(Spec):
    op = "block_copy"

    def cases(self) -> Iterator[Case]:
        for dtype in (*FLOATS, FP8, UINT8):
            yield self.case("plain", dtype, (3, 7, 520), SETTINGS)
            yield self.case("shifted", dtype, (2, 5, 128), "alignment", HARDENING, offset=1)
            yield self.case("any-bits", dtype, (1, 5, 2048), "nan", HARDENING, data="any-bits")
        for numel, dtype in zip(kinds.edges(8192), itertools.cycle((*FLOATS, UINT8))):
            yield self.case(f"numel-{numel}", dtype, (2, 3, numel), "edges")
        for copies, dtype in zip(kinds.edges(256), itertools.cycle(FLOATS)):
            yield self.case(f"copies-{copies}", dtype, (1, copies, 24), "edges", data="range")
        yield from self.model_cases()
        yield self.case("large", BF16, (8, 33, 16_384), "large", suites=FULL)
        yield self.case("one-source", FP16, (2, 9, 64), "forms", counts=[9])
        yield self.case("idle-sources", FP16, (2, 4, 64), "forms", counts=[0, 3, 0, 0, 1, 0])
        yield self.case("spare-destinations", FP16, (2, 6, 64), "forms", HARDENING, counts=[2, 1])
        yield self.case("no-copies", FP16, (2, 0, 64), "empty")
        yield self.case("many-layers", FP16, (131, 2, 24), "edges")
        yield self.case("many-copies", FP16, (1, kinds.GRID_LIMIT + 1, 8), "grid")
        for name in ("src_block_indices", "dst_block_indices"):
            tags = ("indices", HARDENING)
            yield self.case(
                f"negative-{name}", FP16, (2, 5, 64), *tags, refusal=IndexError, bad=name
            )
            yield self.case(
                *(f"past-the-cache-{name}", FP16, (2, 5, 64), *tags),
                refusal=IndexError,
                bad=name,
                past_the_end=True,
                by_address=False,
            )
        yield self.case("vast-pool", BF16, (1, 5, 2048), "offsets", HARDENING, gap=2**31 // 2048)

    def axes(self) -> Sequence[Axis]:
        return _AXES

    def case_at(self, point: Point) -> Case:
        shape = (point["layers"], point["copies"], point["size"] + point["tail"])
        params = {name: point[name] for name in ("idle", "gap", "by_address", "storage")}
        return self.case("", point["dtype"], shape, **params)

    def as_taken_by(self, kernel: Kernel, case: Case) -> Case | None:
        """A function that can take addresses gets them, and so does a compiled one."""
        try:
            signature = inspect.signature(kernel)
            by_address = any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())
            by_address |= len(signature.parameters) >= 7 or inspect.isbuiltin(kernel)
        except ValueError:
            by_address = True
        if by_address and case.params.get("past_the_end"):  # an address has no end
            return None
        return replace(case, params={**case.params, "by_address": by_address})

    def cases_for(self, model: Model) -> Iterator[Case]:
        numel = 16 * model.kv_heads * model.cached_size
        yield self.case(model.name, model.dtype, (2, 4, numel), "model")

    def allows(self, case: Case) -> bool:
        return bool(sum(case.params.get("counts", ())) <= case.shape[1])

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        layers, destinations, numel = case.shape
        sources = (destinations + 1) // 2
        owners = np.append(
            np.arange(sources), rng.integers(0, sources or 1, destinations - sources)
        )
        counts = case.params.get("counts", np.bincount(owners))
        counts = [0, 0, *counts, 0] if case.params.get("idle") else counts
        blocks = rng.permutation(len(counts) + destinations + 2)
        caches = _caches(case, rng, len(blocks))
        blocks = caches[0].past_gap(blocks)
        indices = {
            "src_block_indices": blocks[: len(counts)],
            "dst_block_indices": blocks[len(counts) : -2],
            "cum_sum": np.cumsum(counts),
        }
        if bad := case.params.get("bad"):
            indices[bad][-1] = len(blocks) if case.params.get("past_the_end") else -1
        index_arrays = {name: read(INT32, values) for name, values in indices.items()}
        if not case.params.get("by_address", True):
            keys, values = Arrays(caches[:layers]), Arrays(caches[layers:])
            return {"key_caches": keys, "value_caches": values, **index_arrays}
        return {
            "key_cache_ptrs": Addresses(caches[:layers]),
            "value_cache_ptrs": Addresses(caches[layers:]),
            **index_arrays,
            "numel_per_block": numel,
            "cache_dtype": case.dtype,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        counts = np.diff(arguments["cum_sum"].values, prepend=0)
        sources = np.repeat(arguments["src_block_indices"].values, counts)
        destinations = arguments["dst_block_indices"].values[: len(sources)]
        pairs, expected = np.stack([destinations, sources]), {}
        for name in list(arguments)[:2]:
            for layer, cache in enumerate(arguments[name].operands):
                kept = ((pairs >= 0) & (pairs < cache.shape[0])).all(0)
                bits, (to, source) = cache.bits.copy(), cache.in_bits(pairs[:, kept])
                bits[to] = bits[source]
                expected[f"{name}[{layer}]"] = Exact(
                    case.dtype, bits, ("block", *["element"] * (bits.ndim - 1))
                )
        return expected

    def mutants(self) -> Mutants:
        return mutants.of_block_copy()
