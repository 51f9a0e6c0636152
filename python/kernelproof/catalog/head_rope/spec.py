"""The fused norm with RoPE, and mRoPE, with their mutants.

A case's shape is [tokens, query heads, head size]. Its parameters are `kv_heads`, `share` (of a
head that is rotated), `wide_angles` (in fp32) and `interleaved`. The fused op also has `offset`,
`eps`, `more_v` (heads) and `gap` (unused positions), and mRoPE `sections`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.catalog.norm.spec import rows_for
from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Bounded, Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, INT32, INT64, Array, DType
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.faults import fp32, nearest
from kernelproof.specs.operand import OMITTED, given, read, updated
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing, flag

_POSITIONS = 23
_SIZES = {
    "": range(64, 65),
    "head-size-128": range(128, 129),
    "head-size-256": range(256, 257),
    "other-heads": range(24, 200, 8),
}


def _rotated(
    x: Any, cos: Any, sin: Any, is_neox: bool, rnd: Any, first_rnd: Any = lambda x: x
) -> Any:
    """`x` is [tokens, heads, size], and the angles are [tokens, pairs]. `rnd` rounds each product,
    and `first_rnd` what is about to be rotated."""
    pairs, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    halves = slice(pairs), slice(pairs, 2 * pairs)
    places = halves if is_neox else (slice(i, 2 * pairs, 2) for i in (0, 1))
    a, b = (first_rnd(x[..., at]) for at in places)
    turned = np.stack([rnd(a * cos) - rnd(b * sin), rnd(b * cos) + rnd(a * sin)], -1 - is_neox)
    return np.concatenate([turned.reshape(*x.shape[:2], 2 * pairs), x[..., 2 * pairs :]], -1)


def _stored(x: Approx, dtype: DType, shape: tuple[int, ...], is_changed: Any) -> Bounded:
    due: Bounded = x.reshape(shape).stored(dtype)
    is_changed = np.broadcast_to(is_changed, x.shape).reshape(shape)
    due.bound = due.bound * is_changed
    if due.bias_scale is not None:  # what is only kept would dilute a bias
        due.bias_scale = due.bias_scale * is_changed
    return due


def _store(x: Array, dtype: Any, way: str) -> Array:
    return (faults.truncated if way == "truncates the result" else nearest)(x, dtype)


def _axis_of_pairs(sections: Sequence[int], is_interleaved: bool) -> Array:
    pairs = np.arange(sum(sections))
    if not is_interleaved:
        return np.repeat([0, 1, 2], sections)
    return np.where(pairs < 3 * np.take(sections, pairs % 3), pairs % 3, 0)


class _Rope(Tabled):
    shape_axes = ("tokens", "heads", "size")
    variants = ("one rounding", "rounds at each step")
    first: str  # the array that it rotates

    def axes(self) -> list[Axis]:
        tokens = {"": range(2, 9), "one-token": range(1, 2), "tens-of-tokens": range(17, 40)}
        heads = {"": range(2, 5), "one-head": range(1, 2), "many-heads": range(17, 34)}
        return [
            common_axes.dtypes(self.first),
            common_axes.sizes("tokens", tokens, self.first, 0),
            Axis("heads", heads),
            Axis("kv_heads", {"": 1, "kv-heads": range(2, 5)}),
            Axis("size", _SIZES),
            Axis("share", {"": 1, "partial": 0.25}),
            Axis("wide_angles", {"": False, "fp32-angles": True}),
            common_axes.layout(self.first, lambda tokens: tokens.start > 1),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (5, 3, 72), *[SETTINGS] * (dtype == BF16), share=0.5)
            yield self.case("64-of-72", dtype, (3, 2, 72), "tails", share=0.9)
            yield self.case("non-finite", dtype, (4, 4, 64), "nan", HARDENING, data="non-finite")
        for dtype in (BF16, FP16):
            yield self.case("bias", dtype, (kinds.BIAS_ROWS, 1, 24), "bias", data="plain")
        for size, dtype in zip((6, 14, 34, 520, 1024), kinds.any_dtype(), strict=False):
            yield self.case(f"head-size-{size}", dtype, (2, 2, size), "edges")
        yield self.case("no-tokens", BF16, (0, 4, 64), "empty")
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT + 1, 1, 8), "grid", suites=FULL)

    def allows(self, case: Case) -> bool:
        return case.shape[-1] >= 6

    def heads(self, case: Case, rng: np.random.Generator, count: int) -> Array:
        x = rows_for(replace(case, shape=(case.shape[0], count, case.shape[2])), rng)
        return x.reshape(len(x), count * case.shape[2])

    def angles(
        self, case: Case, rng: np.random.Generator, *rows: int
    ) -> tuple[DType, Array, Array]:
        o = self.options(case)
        angles = rng.uniform(0, 2 * np.pi, (*rows, max(int(case.shape[2] * o.share) // 2, 3)))
        return FP32 if o.wide_angles else case.dtype, np.cos(angles), np.sin(angles)


class FusedQkNormRope(_Rope):
    op, first = "fused_qk_norm_rope", "qkv"
    bugs = (
        *("takes q's weight for k", "normalises only what it rotates", "rotates v too"),
        *("weighs after it rotates", "ignores eps", "turns the other way"),
        *("truncates the result", "forms 1 + weight in 16 bits", "squares in 16 bits"),
        *("keeps 16 bits of a position", "takes v to have k's heads"),
    )
    sliced = ("cos_sin_cache",)
    other_defaults = {"more_v": 0, "gap": 0, "index_dtype": INT64}  # noqa: RUF012

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            flag("interleaved", "interleaved", fixing("interleaved", False)),
            Axis("offset", {"": OMITTED, "one-plus": 1.0}, fault=faults.ignoring("weight_offset")),
            Axis("eps", {"": 1e-6, "large-eps": 9.0}, fault=fixing("eps", 1e-6)),
        ]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield from self.slices((3, 2, 64), index_dtype=INT32)
        yield self.case("one-plus", BF16, (3, 2, 64), "edges", offset=1.0, share=0.25)
        yield self.case("long-context", BF16, (3, 2, 64), "offsets", gap=1 << 17)
        yield self.case("more-v-heads", BF16, (3, 2, 64), "edges", HARDENING, more_v=2)
        for position in (-1, _POSITIONS):
            yield self.case(
                *(f"position-{position}", BF16, (3, 2, 64), "indices", HARDENING),
                refusal=IndexError,
                bad_position=position,
            )

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (tokens, heads, size) = self.options(case), case.shape
        dtype, cos, sin = self.angles(case, rng, _POSITIONS)
        positions = rng.integers(_POSITIONS, size=tokens)
        positions[1:2] = case.params.get("bad_position", _POSITIONS - 1)
        cache = replace(read(dtype, np.concatenate([cos, sin], -1)), gap=o.gap)
        weights = kinds.factors(rng, (2, size))
        if o.offset is not OMITTED:  # small ones lose bits beside the 1
            weights = (weights - 1) / 3
        return {
            "qkv": updated(case.dtype, self.heads(case, rng, heads + 2 * o.kv_heads + o.more_v)),
            "num_heads_q": heads,
            "num_heads_k": o.kv_heads,
            "num_heads_v": o.kv_heads + o.more_v,
            "head_dim": size,
            "eps": o.eps,
            "q_weight": read(case.dtype, weights[0]),
            "k_weight": read(case.dtype, weights[1]),
            "cos_sin_cache": cache,
            "interleaved": o.interleaved,
            "position_ids": read(o.index_dtype, cache.past_gap(positions)),
            "weight_offset": o.offset,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        qkv, size, cache = (
            arguments["qkv"],
            arguments["head_dim"],
            arguments["cos_sin_cache"].values,
        )
        counts = arguments["num_heads_q"], arguments["num_heads_k"], arguments["num_heads_v"]
        whole = Approx(qkv.values.reshape(qkv.shape[0], sum(counts), size))
        weights = [arguments[name].values for name in ("q_weight", "k_weight", "k_weight")]
        offset = given(arguments, "weight_offset", 0.0)
        weight = Approx(np.repeat(weights, counts, 0)) + offset
        positions = arguments["cos_sin_cache"].in_bits(arguments["position_ids"].values)
        exists = (positions >= 0) & (positions < len(cache))
        cos, sin = map(Approx, np.split(cache[positions * exists], 2, -1))

        def rnd(x: Any) -> Any:
            return x.rounded(qkv.dtype)

        normal = whole / np.sqrt((whole * whole).mean(-1, keepdims=True) + arguments["eps"])
        weighted = (normal if offset else rnd(normal)) * weight  # as Gemma and Llama round
        turned = _rotated(weighted, cos, sin, not arguments["interleaved"], rnd, rnd)
        is_changed = exists[:, None, None] & (np.arange(sum(counts)) < sum(counts[:2]))[:, None]
        out: Any = np.where(is_changed, turned, whole)
        return {"qkv": _stored(out, qkv.dtype, qkv.shape, is_changed)}

    def kernel(self, way: str) -> Kernel:
        def call(
            qkv: Array,
            num_heads_q: int,
            num_heads_k: int,
            num_heads_v: int,
            head_dim: int,
            eps: float,
            q_weight: Array,
            k_weight: Array,
            cos_sin_cache: Array,
            interleaved: bool,
            position_ids: Array,
            weight_offset: float = 0.0,
        ) -> None:
            def rnd(x: Array) -> Array:
                return nearest(x, qkv.dtype) if way == "rounds at each step" else x

            if ((position_ids < 0) | (position_ids >= len(cos_sin_cache))).any():
                raise IndexError("a position is out of range")
            if way == "keeps 16 bits of a position":
                position_ids = position_ids & 0xFFFF
            elif way == "takes v to have k's heads":
                num_heads_k = (num_heads_k + num_heads_v) // 2
            counts = num_heads_q, num_heads_k + num_heads_v * (way == "rotates v too")
            x = fp32(qkv[:, : sum(counts) * head_dim]).reshape(len(qkv), sum(counts), head_dim)
            of_k = q_weight if way == "takes q's weight for k" else k_weight
            weight = np.repeat([fp32(q_weight), fp32(of_k)], counts, 0) + np.float32(weight_offset)
            weight = nearest(weight, qkv.dtype) if way == "forms 1 + weight in 16 bits" else weight
            cos, sin = np.split(fp32(cos_sin_cache[position_ids]), 2, -1)
            summed = x[..., : 2 * cos.shape[1]] if way == "normalises only what it rotates" else x
            squares = np.square(summed)
            squares = nearest(squares, qkv.dtype) if way == "squares in 16 bits" else squares
            mean = squares.mean(-1, keepdims=True)
            x = x / np.sqrt(mean + np.float32(eps * (way != "ignores eps")))
            x = x if weight_offset else rnd(x)
            is_late = way == "weighs after it rotates"
            sin = -sin if way == "turns the other way" else sin
            x = _rotated(x if is_late else rnd(x * weight), cos, sin, not interleaved, rnd)
            x = _store(x * weight if is_late else x, qkv.dtype, way)
            qkv[:, : sum(counts) * head_dim] = x.reshape(len(qkv), sum(counts) * head_dim)

        return call


class Mrope(_Rope):
    op, first = "mrope", "q"
    other_defaults = {"sections": None}  # noqa: RUF012
    bugs = (
        *("takes time for all", "swaps height and width", "takes turns to the end"),
        *("pairs neighbours", "leaves k alone", "turns the other way"),
        *("truncates the result", "gives height a third"),
    )
    sliced = ("k", "cos", "sin")

    def axes(self) -> list[Axis]:
        turns = flag(
            *("interleaved", "interleaved", faults.ignoring("mrope_interleaved")),
            matters=lambda share, size: share == 1 or size.start >= 64,
        )
        return [*super().axes(), turns, Axis("head_axis", {"": False, "head-axis": True})]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield from self.slices((3, 2, 64), "k")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (tokens, heads, size) = self.options(case), case.shape
        dtype, cos, sin = self.angles(case, rng, 3, tokens)
        pairs = cos.shape[-1]
        height, width = max(pairs * 3 // 10, 1), max(pairs // 4, 1)
        q, k = (
            self.heads(case, rng, n).reshape(tokens, *((n, size) if o.head_axis else (n * size,)))
            for n in (heads, o.kv_heads)
        )
        return {
            "q": updated(case.dtype, q),
            "k": updated(case.dtype, k),
            "cos": read(dtype, cos),
            "sin": read(dtype, sin),
            "mrope_section": list(o.sections or (pairs - height - width, height, width)),
            "head_size": size,
            "rotary_dim": 2 * pairs,
            "mrope_interleaved": o.interleaved,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        axes = _axis_of_pairs(arguments["mrope_section"], given(arguments, "mrope_interleaved"))
        cos, sin = (Approx(np.choose(axes, arguments[name].values)) for name in ("cos", "sin"))
        size, dtype, due = arguments["head_size"], arguments["q"].dtype, {}
        for name in ("q", "k"):
            x = arguments[name].values
            heads = Approx(x.reshape(len(x), int(np.prod(x.shape[1:])) // size, size))
            turned = _rotated(heads, cos, sin, True, lambda y: y.rounded(dtype))
            due[name] = _stored(turned, dtype, x.shape, np.arange(size) < arguments["rotary_dim"])
        return due

    def kernel(self, way: str) -> Kernel:
        def call(
            q: Array,
            k: Array,
            cos: Array,
            sin: Array,
            mrope_section: list[int],
            head_size: int,
            rotary_dim: int,
            mrope_interleaved: bool = False,
        ) -> None:
            def rnd(x: Array) -> Array:
                return nearest(x, q.dtype) if way == "rounds at each step" else x

            if way == "gives height a third":
                third, width = rotary_dim // 6, mrope_section[2]
                mrope_section = [rotary_dim // 2 - third - width, third, width]
            axes = _axis_of_pairs(mrope_section, mrope_interleaved) * (way != "takes time for all")
            axes = -axes % 3 if way == "swaps height and width" else axes
            if way == "takes turns to the end" and mrope_interleaved:
                axes = np.arange(len(axes)) % 3
            cos, sin = (np.choose(axes, fp32(each)) for each in (cos, sin))
            sin = -sin if way == "turns the other way" else sin
            for x in (q,) if way == "leaves k alone" else (q, k):
                heads = fp32(x).reshape(len(x), int(np.prod(x.shape[1:])) // head_size, head_size)
                turned = _rotated(heads, cos, sin, way != "pairs neighbours", rnd)
                x[...] = _store(turned, x.dtype, way).reshape(x.shape)

        return call
