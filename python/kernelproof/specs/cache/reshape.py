"""reshape_paged_cache. A case's shape is [tokens, heads, head size]."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernelproof.dtypes import BF16, FLOATS, FP8, FP16, INT32, INT64, UINT8
from kernelproof.specs import kinds
from kernelproof.specs.cache import mutants
from kernelproof.specs.cache.contents import contents
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.expected import Exact, Expected
from kernelproof.specs.models import Model
from kernelproof.specs.operand import Role, read
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec

_SMALL = (9, 2, 64)


class ReshapePagedCache(Spec):
    op = "reshape_paged_cache"

    def cases(self) -> Iterator[Case]:
        for dtype in (*FLOATS, FP8, UINT8):
            yield self.case("plain", dtype, (7, 3, 72), SETTINGS)
            yield self.case("padding", dtype, _SMALL, "padding", padding=True)
            yield self.case("int64-slots", dtype, _SMALL, "forms", index_dtype=INT64, padding=True)
            yield self.case("narrower-values", dtype, (5, 2, 192), "forms", value_size=128)
            yield self.case("any-bits", dtype, (9, 4, 512), "nan", HARDENING, data="any-bits")
        for size, dtype in itertools.product(kinds.edges(1024), (*FLOATS, UINT8)):
            yield self.case(f"head-size-{size}", dtype, (3, 3, size), "edges", block_size=2)
        for dtype in FLOATS:
            yield self.case("range", dtype, _SMALL, "range", data="range")
        for tokens, dtype in kinds.counts():
            yield self.case(f"tokens-{tokens}", dtype, (tokens, 1, 8), "edges", padding=tokens > 8)
        for heads, dtype in zip(kinds.edges(128, 4), itertools.cycle(FLOATS)):
            yield self.case(f"heads-{heads}", dtype, (3, heads, 16), "edges", block_size=2)
        for block_size in (1, 4, 8, 13, 32, 48, 64, 128, 256):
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
        yield self.case("cut-from-qkv", FP16, _SMALL, "strides", cut=True)
        written, sources = ["key_cache", "value_cache"], ["keys", "values"]
        for case in kinds.layout_cases(self, (5, 3, 40), written, sources, block_size=4):
            is_odd = case.layouts.keys() & written and HARDENING not in case.tags  # no engine's is
            yield replace(case, tags=(*case.tags, HARDENING)) if is_odd else case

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
        return {
            "slot_ids": read(params.get("index_dtype", INT32), slots),
            "keys": keys,
            "values": values,
            "key_cache": contents(case, rng, (blocks, block_size, heads, key_size), Role.UPDATED),
            "value_cache": contents(
                case, rng, (blocks, block_size, heads, value_size), Role.UPDATED
            ),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        slots, expected = arguments["slot_ids"].values, {}
        for source, name in (("keys", "key_cache"), ("values", "value_cache")):
            cache = arguments[name].bits.copy()
            blocks, block_size = cache.shape[:2]
            kept = (slots >= 0) & (slots < blocks * block_size)
            cache[np.divmod(slots[kept], block_size)] = arguments[source].bits[kept]
            expected[name] = Exact(case.dtype, cache, ("block", "slot", "head", "column"))
        return expected

    def mutants(self) -> Mutants:
        return mutants.of_reshape_paged_cache()
