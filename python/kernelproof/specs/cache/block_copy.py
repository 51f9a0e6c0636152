"""block_copy. A case's shape is [layers, destinations, elements in a block]."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from kernelproof.dtypes import BF16, FLOATS, FP8, FP16, INT32, UINT8
from kernelproof.specs import kinds
from kernelproof.specs.cache import mutants
from kernelproof.specs.cache.contents import contents
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.expected import Exact, Expected
from kernelproof.specs.models import Model
from kernelproof.specs.operand import Addresses, Role, read
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec

_CACHES = ("key_cache_ptrs", "value_cache_ptrs")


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
        yield self.case("many-layers", FP16, (80, 2, 24), "edges")
        yield self.case("many-copies", FP16, (1, kinds.GRID_LIMIT + 1, 8), "grid")
        for name in ("src_block_indices", "dst_block_indices"):
            tags = ("indices", HARDENING)
            yield self.case(
                f"negative-{name}", FP16, (2, 5, 64), *tags, refusal=IndexError, bad=name
            )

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
        blocks = rng.permutation(len(counts) + destinations + 2)
        indices = {
            "src_block_indices": blocks[: len(counts)],
            "dst_block_indices": blocks[len(counts) : -2],
            "cum_sum": np.cumsum(counts),
        }
        if bad := case.params.get("bad"):
            indices[bad][-1] = -1
        caches = [
            contents(case, rng, (len(blocks), numel), Role.UPDATED) for _ in range(2 * layers)
        ]
        for cache in (caches[0], caches[-1]):  # one layer's keys, and another's values
            cache.offset = case.params.get("offset", 0)
        return {
            _CACHES[0]: Addresses(caches[:layers]),
            _CACHES[1]: Addresses(caches[layers:]),
            **{name: read(INT32, values) for name, values in indices.items()},
            "numel_per_block": numel,
            "cache_dtype": case.dtype,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        counts = np.diff(arguments["cum_sum"].values, prepend=0)
        sources = np.repeat(arguments["src_block_indices"].values, counts)
        destinations = arguments["dst_block_indices"].values[: len(sources)]
        kept = (sources >= 0) & (destinations >= 0)
        expected = {}
        for name in _CACHES:
            for layer, cache in enumerate(arguments[name].operands):
                bits = cache.bits.copy()
                bits[destinations[kept]] = bits[sources[kept]]
                expected[f"{name}[{layer}]"] = Exact(case.dtype, bits, ("block", "element"))
        return expected

    def mutants(self) -> Mutants:
        return mutants.of_block_copy()
