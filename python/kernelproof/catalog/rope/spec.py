"""The cases and inputs of rotary embedding. A case's shape is [tokens..., heads, head size]."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.catalog.rope import axes, mutants, reference
from kernelproof.numerics.expected import Expected, rounded_exactly
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, INT64, Array
from kernelproof.specs import kinds
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import OMITTED, Operand, read, row_major, updated
from kernelproof.specs.signature import surely_takes
from kernelproof.specs.spec import Arguments, Fit, Kernel, Mutants, Results, Spec

_STYLES = {"neox": True, "interleaved": False}

# Each is run in both styles and every dtype.
_FORMS: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "partial": ((5, 4, 128), {"rotated": 32}),
    "half-rotated": ((5, 4, 128), {"rotated": 64}),
    "prefill": ((9, 2, 64), {"order": "consecutive"}),
    "ascending": ((9, 2, 64), {"order": "ascending"}),
    "partial-odd-head": ((5, 3, 75), {"rotated": 34}),
    "head-192": ((5, 4, 192), {}),
    "flat": ((5, 4, 64), {"flat": True}),
    "flat-partial": ((5, 4, 80), {"flat": True, "rotated": 32}),
    "flat-with-head-size": ((5, 4, 64), {"flat": True, "names_head_size": True}),
    "batched": ((2, 3, 4, 64), {}),
    "batched-flat": ((2, 3, 4, 64), {"flat": True}),
    "no-key": ((5, 4, 64), {"key_heads": None}),
    "more-keys": ((5, 2, 64), {"key_heads": 5}),
    "fp32-cache": ((5, 4, 64), {"cache_dtype": FP32}),
    "yarn": ((5, 4, 64), {"gain": 1.35}),
    "int32-positions": ((5, 4, 64), {"index_dtype": INT32}),
    "fused-qkv": ((5, 4, 64), {"flat": True, "fused": True}),
    "tail-of-head": ((5, 4, 64), {"stored_size": 192}),
}


def _positions(case: Case, rng: np.random.Generator, known: int) -> Array:
    tokens, order = case.shape[:-2], case.params.get("order")
    positions = rng.integers(0, known, tokens)
    if order == "octaves":  # some of every magnitude
        positions = np.geomspace(1, known - 1, positions.size).astype(int)[::-1].reshape(tokens)
    positions.flat[:1] = known - 1
    positions.flat[1:2] = 0
    positions.flat[2:3] = case.params.get("bad", known // 2)
    if order == "packed":  # the second starts again at 0
        places, second = np.arange(positions.size).reshape(tokens), (positions.size + 1) // 2
        return np.where(places < second, places + 1, places - second) % known
    if order == "consecutive":
        return (11 + np.arange(positions.size).reshape(tokens)) % known
    return np.sort(positions) if order == "ascending" else positions


def _cut_from_qkv(case: Case, query: Operand, key: Operand | None) -> None:
    tokens = case.shape[:-2]
    width, key_width = (math.prod((each or query).shape[len(tokens) :]) for each in (query, key))
    outer = row_major((*tokens, width + 2 * key_width))[:-1]
    for operand, offset in ((query, 0), (key, width)):
        if operand:
            operand.strides = (*outer, *row_major(operand.shape[len(tokens) :]))
            operand.buffer, operand.offset = "qkv", offset


class RotaryEmbedding(Spec):
    op = "rotary_embedding"

    def cases(self) -> Iterator[Case]:
        for (style, is_neox), dtype in itertools.product(_STYLES.items(), FLOATS):
            for label, shape, tags, params in self._in_each_style():
                yield self.case(f"{style}-{label}", dtype, shape, *tags, is_neox=is_neox, **params)
        yield from self.model_cases()
        for dtype, heads in zip(itertools.cycle(FLOATS), (1, 7, 9, 17, 33, 65, 129, 1025)):
            yield self.case(f"heads-{heads}", dtype, (3, heads, 32), "edges")
        for tokens, dtype in kinds.counts():
            shape, is_neox = (tokens, 2, 8), tokens % 8 < 4
            yield self.case(f"tokens-{tokens}", dtype, shape, "edges", is_neox=is_neox)
        for dtype in (FP16, BF16):
            yield self.case("ties", dtype, (5, 2, 72), "ties", HARDENING, data="ties")
        for dtype in FLOATS:
            yield self.case("large", dtype, (2049, 32, 128), "large", suites=FULL)
        yield self.case("no-tokens", BF16, (0, 32, 128), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 1, 4), "grid")
        yield self.case("many-heads", FP16, (1, kinds.GRID_LIMIT + 1, 4), "grid")
        yield self.case(
            "long-context", BF16, (54, 2, 8), "edges", positions=140_000, order="octaves"
        )
        yield self.case("longer-context", BF16, (5, 2, 8), "edges", gap=11_000_000)
        for label, position in (("negative", -1), ("past-the-cache", 50), ("beyond-int32", 2**32)):
            tags, shape = ["indices", HARDENING], (5, 2, 64)
            yield self.case(
                f"position-{label}", FP16, shape, *tags, refusal=IndexError, bad=position
            )
        yield from kinds.layout_cases(self, (3, 4, 80), ["query", "key"], [])
        layouts = {"positions": "padded"}
        yield self.case(
            "positions-padded", FP16, (3, 2, 2, 16), "strides", HARDENING, layouts=layouts
        )
        for layout, dtype in itertools.product(("padded", "ragged", "shifted"), FLOATS):
            layouts, tags = {"cos_sin_cache": layout}, ["strides", HARDENING]
            yield self.case(f"cache-{layout}", dtype, (5, 2, 64), *tags, layouts=layouts)

    def axes(self) -> Sequence[Axis]:
        return axes.AXES

    def axes_for(self, model: Model) -> Sequence[Axis]:
        return axes.of_model(model)

    def case_at(self, point: Point) -> Case:
        return axes.case_at(self, point)

    def cases_for(self, model: Model) -> Iterator[Case]:
        params: dict[str, Any] = {"key_heads": model.kv_heads}
        params |= {"stored_size": model.head_size} if model.rotated else {}
        params |= {"is_neox": False} if not model.is_neox else {}
        params |= {"rotated": model.partial} if model.partial else {}
        for run, tokens, dtype, suites in kinds.model_runs():
            shape = (tokens, model.heads, model.rotated or model.head_size)
            yield self.case(f"{model.name}-{run}", dtype, shape, "model", suites=suites, **params)

    def as_taken_by(self, kernel: Kernel, case: Case) -> Case:
        """Only a kernel with xLLM's signature has to take a row of the cache for a head."""
        if not case.params.get("flat") or not surely_takes(kernel, "head_size"):
            return case
        return replace(case, params={**case.params, "names_head_size": True})

    def allows(self, case: Case) -> bool:
        head_size = case.shape[-1]
        rotated: int = case.params.get("rotated", head_size)
        fits: bool = 0 < rotated <= head_size <= case.params.get("stored_size", head_size)
        return fits and rotated % 2 == 0

    def _in_each_style(self) -> Iterator[tuple[str, tuple[int, ...], list[str], dict[str, Any]]]:
        yield "plain", (7, 6, 128), [SETTINGS], {}
        yield "bias", (kinds.BIAS_ROWS, 2, 64), ["bias"], {}
        yield "non-finite", (19, 3, 32), ["nan", HARDENING], {"data": "non-finite"}
        yield "range", (12, 4, 32), ["range"], {"data": "range"}
        for label, (shape, params) in _FORMS.items():
            yield label, shape, ["forms", *["partial"] * ("rotated" in params)], params
        for pairs in (*kinds.edges(256), 20, 28, 56, 80, 112):
            yield f"pairs-{pairs}", (3, 3, 2 * pairs), ["edges"], {}

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        heads, head_size = case.shape[-2:]
        params = case.params
        rotated, known = params.get("rotated", head_size), params.get("positions", 50)

        # Every entry is its own angle. In a real table most pairs barely turn, which hides them.
        angles = rng.uniform(0, 2 * np.pi, (known, rotated // 2))
        table = np.concatenate([np.cos(angles), np.sin(angles)], -1)
        if params.get("data") == "ties":
            table = np.sign(table) / 2
        table *= params.get("gain", 1)
        positions = _positions(case, rng, known)

        key_heads = params.get("key_heads", (heads + 1) // 2)
        query = self._heads(case, rng, heads)
        key = None if key_heads is None else self._heads(case, rng, key_heads)
        if params.get("fused"):
            _cut_from_qkv(case, query, key)
        cache = read(params.get("cache_dtype", case.dtype), table)
        cache.gap = params.get("gap", 0)
        needs_size = params.get("flat") and rotated < head_size
        return {
            "positions": read(params.get("index_dtype", INT64), cache.past_gap(positions)),
            "query": query,
            "key": key,
            "cos_sin_cache": cache,
            "is_neox": params.get("is_neox", OMITTED),
            "head_size": head_size if params.get("names_head_size", needs_size) else OMITTED,
        }

    def _heads(self, case: Case, rng: np.random.Generator, count: int) -> Operand:
        *tokens, _, head_size = case.shape
        values = kinds.scaled_rows(rng, (*tokens, count, head_size))
        if (data := case.params.get("data")) == "non-finite":
            kinds.plant_non_finite(rng, values)
        elif data == "range":
            values = kinds.across_range(rng, values.shape, case.dtype)
        elif data == "ties":
            values = kinds.halfway_terms(rng, values.shape, case.dtype)
        if case.params.get("flat"):
            values = values.reshape(*tokens, count * head_size)
        operand = updated(case.dtype, values)
        if stored_size := case.params.get("stored_size"):
            operand.strides = row_major((*tokens, count, stored_size))
            operand.offset = stored_size - head_size
        return operand

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        cache = arguments["cos_sin_cache"]
        positions, table = cache.in_bits(arguments["positions"].values), cache.values
        is_neox = arguments["is_neox"] is not False
        expected = {
            name: reference.rotate(
                arguments[name].values, positions, table, is_neox, case.shape[-1], case.dtype
            )
            for name in results
        }
        if case.params.get("data") == "ties" and case.is_strict:
            return {name: rounded_exactly(due.value, case.dtype) for name, due in expected.items()}
        return expected

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        cache = arguments["cos_sin_cache"]
        narrow = replace(cache, dtype=case.dtype, bits=case.dtype.encode(cache.values))
        is_cause = cache.dtype != case.dtype and fits(
            self.expect(case, {**arguments, "cos_sin_cache": narrow}, results)
        )
        return "Its fp32 table is rounded to 16 bits, and then so are the products." * is_cause

    def mutants(self) -> Mutants:
        return mutants.of_rotary_embedding()
