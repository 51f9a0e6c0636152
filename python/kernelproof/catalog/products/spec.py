"""The products. A case's shape is [tokens, n, k], or for whole experts [tokens, hidden, width].

Its parameters are `form` (a value of weights.FORMATS), `experts` (that have data), `gap` (further
experts, after the first, that no token reaches) and `bias`. The plain products also have `a_form`
for FP8 tokens, and whole experts `topk`, `activation` and `layout`. With MXFP4, k is rounded up to
32.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.catalog.products import reference, weights
from kernelproof.catalog.products.gating import xllms_activation
from kernelproof.catalog.products.mutants import Product
from kernelproof.catalog.products.weights import Stack
from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP8, FP16, FP32, INT32, INT64, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.operand import (
    OMITTED,
    Arrays,
    Operand,
    given,
    read,
    updated,
    values_given,
    written,
)
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing, flag

_OF_SCALES = ("divides by the scales", "takes the first block's scale", "drops the tail of k")
_OF_EXPERTS = (
    "takes the first expert's scales",
    "takes the first expert's bias",
    "swaps the nibbles",
)
# The experts take these in turn. None is near its default, and each limit is reached.
_SWIGLU = {
    "alpha": (8, 0.1, 5, 0.2, 3),
    "beta": (1, 0.4, 1.5, 0.7, 2),
    "limit": (0.25, 0.6, 0.4, 0.8, 0.3),
}
_TOKENS = {
    "": range(4, 17),
    "one-token": range(1, 2),
    "tens-of-tokens": range(33, 70),
    "hundreds-of-tokens": range(260, 290),
}
_COLUMNS = {"": range(16, 65, 8), "wide": range(136, 200, 8), "wider": range(520, 580, 8)}
_DEPTHS = {"": range(32, 129, 32), "deep": range(160, 420, 32), "odd-depth": range(33, 290, 2)}
_MOST_PRODUCTS = 6_000_000  # that suit a simulator


def _is_small(tokens: range, columns: range, depth: range) -> bool:
    return max(tokens[-1], 16) * columns[-1] * depth[-1] < _MOST_PRODUCTS


def _forms(name: str) -> Axis:
    return Axis(
        *("form", weights.FORMATS),
        allowed=lambda form, dtype, depth: form != "mxfp4" or (dtype != FP16 and depth.step > 2),
        fault=faults.editing(name, lambda scales: np.ones_like(scales) * scales.flat[0] // 1 + 3),
    )


def _tokens(case: Case, rng: np.random.Generator, shape: tuple[int, ...], size: float = 1) -> Array:
    x = kinds.scaled_rows(rng, shape, 1) * (size / max(shape[-1], 1) ** 0.5)
    if case.params.get("data") == "non-finite":
        kinds.plant_non_finite(rng, x)
    return np.asarray(x)


class _Product(Tabled):
    shape_axes = ("tokens", "columns", "depth")
    variants: tuple[str, ...] = ("at once", "in runs", "rounds at each step")
    other_defaults: Mapping[str, Any] = {"gap": 0}
    first: str  # the tokens

    def axes(self) -> list[Axis]:
        return [
            common_axes.dtypes(self.first),
            common_axes.sizes("tokens", _TOKENS, self.first, 0, _is_small),
            Axis("columns", _COLUMNS),
            Axis("depth", _DEPTHS, hardening=("odd-depth",)),
            common_axes.layout(self.first, lambda tokens: tokens.start > 1),
        ]

    def memory(self, case: Case) -> int:
        tokens, columns, depth = case.shape
        experts = getattr(self.options(case), "experts", 1)
        return int(60 * experts * columns * depth // 2 + 300 * tokens * (columns + depth))

    def stack(self, case: Case, rng: np.random.Generator, rows: int, k: int) -> list[Any]:
        """Weights, scales and biases."""
        o = self.options(case)
        parts = [*weights.make(rng, o.form, case.dtype, (o.experts, rows, k)), OMITTED]
        if o.bias:
            parts[2] = read(case.dtype, kinds.factors(rng, (o.experts, rows)))
        for part in (part for part in parts if part is not OMITTED):
            part.gap = o.gap
        return parts

    def depth(self, case: Case, size: int) -> int:
        return size + -size % (weights.MX_BLOCK if self.options(case).form == "mxfp4" else 1)

    def left(self, case: Case, rng: np.random.Generator, k: int, form: str) -> tuple[Operand, Any]:
        """The tokens, and their scales if they are FP8."""
        if not form:
            return read(case.dtype, _tokens(case, rng, (case.shape[0], k))), OMITTED
        x = _tokens(case, rng, (case.shape[0], k), 20 * k**0.5)
        scales = weights.scales_for(rng, form, x.shape, 1)
        return read(FP8, x), read(FP32, scales.values / 20 / max(k, 1) ** 0.5)


def _whole(rng: np.random.Generator, *operands: Operand) -> None:
    """Small whole numbers, whose sums are exact even in the 14 bits that an H100 keeps for FP8."""
    for operand in operands:
        operand.bits = operand.dtype.encode(rng.integers(-4, 5, operand.bits.shape))


def _swamping(rng: np.random.Generator, stack: Operand) -> None:
    """Positive weights whose first dwarfs the others. Those add up to 20 roundings of the sum, and
    a 16-bit accumulator loses them all, a few at a time."""
    w = 64 * rng.uniform(0.75, 1.25, stack.bits.shape)
    w[..., 1:] *= 20 * stack.dtype.unit_roundoff / max(w.shape[-1], 1)
    stack.bits = stack.dtype.encode(w)


def _left(arguments: Arguments) -> Approx:
    x, scales = arguments["a"].values, given(arguments, "a_scale")
    return Approx(x * weights.spread(scales.values, np.arange(len(x)), *x.shape) if scales else x)


class GroupGemm(_Product):
    op, first = "group_gemm", "a"
    bugs = (*_OF_SCALES, *_OF_EXPERTS, "16-bit sums", "truncates the result", "skips empty experts")
    sliced = ("b", "output", "a_scale", "b_scale", "bias")

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            common_axes.tail("output"),
            _forms("b_scale"),
            Axis(
                *("a_form", {"": "", "fp8-tokens": "block"}),
                allowed=lambda a_form, form: not a_form or form in ("block", "row"),
            ),
            Axis(
                "experts",
                {"": 4, "one-expert": 1, "many-experts": 35},
                lambda experts, columns: experts < 9 or columns.start < 99,
            ),
            flag("bias", "bias", faults.ignoring("bias")),
            Axis(
                "spare",
                {"": 0, "spare-rows": 3},
                lambda spare, tokens: not spare or tokens.start > 3,
            ),
            Axis("index_dtype", {"": INT32, "int64": INT64}, hardening=("int64",)),
        ]

    def case_at(self, point: Any) -> Case:
        return super().case_at({**point, "columns": point["columns"] + point["tail"], "tail": 0})

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (23, 77, 200), *[SETTINGS] * (dtype == BF16), bias=True)
            yield self.case("non-finite", dtype, (19, 24, 72), "nan", HARDENING, data="non-finite")
            yield self.case("whole", dtype, (9, 16, 4500), "edges", data="whole", experts=2)
        for dtype in (BF16, FP16):
            yield self.case("bias", dtype, (100, 72, 16), "bias", experts=2)
            for label, a_form in (("dense", ""), ("dense-fp8", "block")):
                form, shape = a_form or "plain", (140, 136, 256)
                yield self.case(
                    label, dtype, shape, experts=2, a_form=a_form, form=form, data="whole"
                )
        for form, tokens in ((form, tokens) for form in ("row", "mxfp4") for tokens in (2, 9)):
            yield self.case(
                f"every-{form}-{tokens}",
                BF16,
                (tokens, 256, 32),
                "range",
                data="every",
                form=form,
                experts=1,
            )
        yield self.case("b-padded", BF16, (9, 24, 64), "strides", layouts={"b": "padded"})
        yield from self.slices((9, 24, 160), form="block", a_form="block", bias=True)
        yield self.case("deepest", BF16, (200, 8, 1600), "edges", experts=1, form="block")
        yield self.case("large-pool", BF16, (9, 64, 64), "offsets", gap=1 << 19)
        yield self.case("no-tokens", BF16, (0, 64, 64), "empty")
        yield self.case("no-depth", BF16, (5, 64, 0), "empty", HARDENING, bias=True)
        yield self.case("too-many", BF16, (5, 8, 32), "indices", HARDENING, refusal=IndexError)
        yield self.case("many-tokens", FP16, (kinds.GRID_LIMIT * 65, 1, 1), "grid", suites=FULL)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o = self.options(case)
        case = replace(case, shape=(case.shape[0] + o.spare, *case.shape[1:]))
        (tokens, columns, _), k = case.shape, self.depth(case, case.shape[2])
        (a, a_scale), (b, b_scale, bias) = (
            self.left(case, rng, k, o.a_form),
            self.stack(case, rng, columns, k),
        )
        if o.data == "whole":
            _whole(rng, a, b)
        elif o.data == "every":  # each code, or each exponent, in a row of its own
            (b if o.form == "row" else b_scale).bits[...] = np.arange(256)[:, None]
            a.bits = a.dtype.encode(np.abs(a.values) * (np.arange(k) == 3) / 16)
            b.bits = b.bits if o.form == "row" else b.bits & 0x99
        used = np.delete(np.arange(o.experts), [1] * (o.experts > 2))  # the second is empty
        choices = np.append(
            rng.choice(used, max(tokens - o.spare - 1, 0)), [used[-1]] * (tokens > 0)
        )
        counts = np.bincount(b.past_gap(choices.astype(int)), minlength=b.shape[0])
        counts[-1] += 3 * bool(case.refusal)
        is_partly_written = o.spare or case.refusal
        out = kinds.normal(rng, (tokens, columns))
        return {
            "a": a,
            "b": b,
            "token_count": read(o.index_dtype, counts),
            "output": updated(case.dtype, out)
            if is_partly_written
            else written(case.dtype, out.shape),
            "a_scale": a_scale,
            "b_scale": b_scale,
            "bias": bias,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        stack = Stack(arguments["b"], given(arguments, "b_scale"), given(arguments, "bias"))
        x, out, counts = _left(arguments), arguments["output"], arguments["token_count"].values
        ends, is_exact = np.cumsum(counts), case.params.get("data") == "whole"
        parts = [
            stack.times(x[ends[e] - counts[e] : ends[e]], e, arguments["a"].dtype, is_exact)
            for e in np.flatnonzero(counts).tolist()
        ]
        whole: Any = np.concatenate([*parts, Approx(out.values[counts.sum() :])])
        due = whole.stored(out.dtype, ("token", "column"), rows_round_alike=False)
        due.bound[counts.sum() :] = 0
        return {"output": due}

    def kernel(self, way: str) -> Kernel:
        return Product(way).grouped


class Fp8ScaledMatmul(_Product):
    op, first, returns = "fp8_scaled_matmul", "a", ("result",)
    variants = ("at once", "in runs")
    bugs = (*_OF_SCALES, "16-bit sums", "truncates the result", "takes the first token's scale")
    sliced = ("b", "a_scale", "b_scale", "out")

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            Axis("form", {"": "block", "row-weights": "row", "one-weight-scale": "tensor"}),
            Axis("a_form", {"": "block", "row-tokens": "row", "one-token-scale": "tensor"}),
            Axis("by_column", {"": False, "column-major-scales": True}),
            flag("bias", "bias", faults.ignoring("bias")),
            flag("into", "into-out", faults.ignoring("out")),
            Axis("data", {"": None, "whole": "whole"}, blunt=("whole",)),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (7, 77, 200), *[SETTINGS] * (dtype == BF16))
            yield self.case("half-a-block", dtype, (70, 192, 384), "edges", data="whole")
        yield self.case("non-finite", BF16, (19, 24, 72), "nan", HARDENING, data="non-finite")
        yield self.case("small", FP16, (3, 9, 40), "edges")
        yield from self.slices((3, 136, 32), into=True)
        yield self.case("no-tokens", BF16, (0, 64, 128), "empty")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, (tokens, columns, k) = self.options(case), case.shape
        (a, a_scale), (b, b_scale) = (
            self.left(case, rng, k, o.a_form),
            weights.make(rng, o.form, FP8, (columns, k)),
        )
        if o.data == "whole":
            _whole(rng, a, b)
        if o.by_column and a_scale.bits.ndim == 2:
            a_scale.strides = (1, max(tokens, 1))
        return {
            "a": a,
            "b": b,
            "a_scale": a_scale,
            "b_scale": b_scale,
            "output_dtype": case.dtype,
            "bias": read(case.dtype, kinds.factors(rng, (columns,))) if o.bias else OMITTED,
            "out": written(case.dtype, (tokens, columns)) if o.into else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        parts = (given(arguments, name) for name in ("b", "b_scale", "bias"))
        stack = Stack(*(part and Operand(part.dtype, part.bits[None]) for part in parts))
        product = stack.times(_left(arguments), 0, FP8, case.params.get("data") == "whole")
        due = product.stored(arguments["output_dtype"], ("token", "column"), rows_round_alike=False)
        return dict.fromkeys(results, due)

    def kernel(self, way: str) -> Kernel:
        return Product(way).scaled


class FusedExperts(_Product):
    op, first = "fused_experts", "input"
    bugs: tuple[str, ...] = (
        *_OF_SCALES,
        *_OF_EXPERTS,
        "swaps gate and up",
        "weighs the input",
        "truncates the result",
        "takes padding for expert 0",
        "sums the first product in 16 bits",
        "sums the second product in 16 bits",
        "counts a repeated id once",
    )
    sliced: tuple[str, ...] = (
        *("out", "topk_ids", "topk_weights"),
        *(f"w{n}{part}" for n in (1, 2) for part in ("", "_scale", "_bias")),
    )

    def axes(self) -> list[Axis]:
        activations = {
            "": OMITTED,
            "gelu": "gelu",
            "gelu-tanh": "gelu_tanh",
            "swigluoai": "swigluoai",
        }
        layouts = {"": OMITTED, "up-gate": "up_gate", "interleaved": "interleaved"}
        return [
            *self.shared_axes("w1_scale", "w2_bias"),
            Axis("activation", activations, fault={"swigluoai": faults.ignoring("activation")}),
            Axis("layout", layouts, fault=faults.ignoring("layout")),
            flag("one_rank", "one-rank", faults.ignoring("first_expert")),
        ]

    def shared_axes(self, scales: str, bias: str) -> list[Axis]:
        def is_small(tokens: range, columns: range, depth: range, topk: int) -> bool:
            return max(tokens[-1], 12) * topk * columns[-1] * depth[-1] < _MOST_PRODUCTS * 2 // 3

        return [
            *super().axes(),
            Axis("form", _forms(scales).values, _forms(scales).allowed),
            Axis("topk", {"": 2, "top-1": 1, "top-3": 3}, is_small),
            flag("bias", "bias", faults.ignoring(bias)),
            Axis("narrow_weights", {"": False, "16-bit-weights": True}),
            Axis("index_dtype", {"": INT32, "int64": INT64}),
            flag(
                "padding",
                "padding",
                self.planting("takes padding for expert 0"),
                allowed=lambda padding, topk: not padding or topk > 1,
            ),
        ]

    @property
    def other_defaults(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {"gap": 0, "experts": 4, "activation": OMITTED}

    def cases(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield self.case("plain", dtype, (7, 72, 40), *[SETTINGS] * (dtype == BF16), bias=True)
            yield self.case("non-finite", dtype, (9, 24, 16), "nan", HARDENING, data="non-finite")
        for dtype in (BF16, FP16):
            yield self.case("bias", dtype, (270, 96, 32), "bias", experts=2)
            for label, shape in (("first", (4, 1056, 8)), ("second", (4, 8, 1056))):
                yield self.case(
                    f"swamped-{label}", dtype, shape, "range", data="swamped", experts=1, topk=1
                )
        yield self.case("many-experts", BF16, (5, 32, 16), "edges", experts=40, topk=10, gap=1000)
        yield self.case("deep", FP16, (9, 2080, 8), "edges", experts=2, topk=1)
        yield self.case("repeated-ids", BF16, (5, 32, 16), "edges", HARDENING, data="repeats")
        yield from self.slices((9, 32, 32), form="block", bias=True)
        yield from self.own_cases()
        yield self.case("no-tokens", BF16, (0, 64, 32), "empty")
        yield self.case(
            "past-the-experts", BF16, (3, 32, 32), "indices", HARDENING, refusal=IndexError
        )

    def own_cases(self) -> Iterator[Case]:
        yield self.case(
            "clamp", FP16, (9, 32, 32), "range", activation="swigluoai", alpha=0.7, limit=1.5
        )

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, tokens = self.options(case), case.shape[0]
        hidden, width = (self.depth(case, size) for size in case.shape[1:])
        up, down = self.stack(case, rng, 2 * width, hidden), self.stack(case, rng, hidden, width)
        if o.bias:
            down[2].bits = case.dtype.encode(down[2].values * width**0.5)
        count = up[0].shape[0]
        ids = up[0].past_gap(np.argsort(rng.random((tokens, o.experts)), -1)[:, : o.topk])
        ids = ids + count * o.one_rank
        if o.one_rank:
            ids[1::4, 0], ids[2::4, -1] = 1, 2 * count + 1
        ids[::3, -1] = -1 if o.padding else count if case.refusal else ids[::3, -1]
        ids[:, -1] = ids[:, 0 if o.data == "repeats" else -1]
        has_high_limit = o.activation == "swigluoai" or "limit" in case.params
        x = _tokens(case, rng, (tokens, hidden), 4 if has_high_limit else 1)
        if o.data == "swamped":
            x = rng.uniform(0.75, 1.25, x.shape) / 64
            _swamping(rng, up[0])
            _swamping(rng, down[0])
        shares = rng.uniform(0.3, 1.3, ids.shape)  # DeepSeek-V3 scales them past 1
        return {
            "out": written(case.dtype, x.shape),
            "input": read(case.dtype, x),
            "topk_ids": read(o.index_dtype, ids),
            "topk_weights": read(case.dtype if o.narrow_weights else FP32, shares),
            **{
                f"w{n}{part}": stack[i]
                for i, part in enumerate(("", "_scale", "_bias"))
                for n, stack in ((1, up), (2, down))
            },
            "activation": o.activation,
            "layout": getattr(o, "layout", OMITTED),
            **{name: case.params.get(name, OMITTED) for name in ("alpha", "limit")},
            "first_expert": count if o.one_rank else OMITTED,
            "num_experts": 3 * count if o.one_rank else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        return {"out": reference.experts(case, arguments, arguments["input"].dtype)}

    def kernel(self, way: str) -> Kernel:
        return Product(way).experts


class CutlassFusedMoe(FusedExperts):
    op, returns = "cutlass_fused_moe", ("result",)
    bugs = (*FusedExperts.bugs, "takes the first expert's clamp", "holds 32 experts' clamps")
    sliced = (
        *("token_selected_experts", "token_final_scales", "output"),
        *(f"fc{n}_expert_{part}" for n in (1, 2) for part in ("weights", "biases")),
    )

    def axes(self) -> list[Axis]:
        return [
            *self.shared_axes("quant_scales", "fc1_expert_biases"),
            flag("one_rank", "one-rank", fixing("ep_rank", 0)),
            flag("is_later_rank", "tp-rank-1", fixing("tp_rank", 0), matters=lambda bias: bias),
            Axis(
                "swiglu",
                {"": (), "swiglu": tuple(_SWIGLU)} | {f"only-{name}": (name,) for name in _SWIGLU},
                fault={"swiglu": faults.ignoring("swiglu_beta")}
                | {f"only-{name}": faults.ignoring(f"swiglu_{name}") for name in _SWIGLU},
            ),
            flag("into", "into-output", faults.ignoring("output")),
        ]

    def slices(self, shape: tuple[int, ...], usual: str = "", **params: Any) -> Iterator[Case]:
        return super().slices(shape, usual, into=True, **params)

    def own_cases(self) -> Iterator[Case]:
        yield self.case("fp32-result", BF16, (9, 32, 32), "edges", HARDENING, result=FP32)
        every = tuple(_SWIGLU)
        for absent in every:
            others = tuple(name for name in every if name != absent)
            yield self.case(f"all-but-{absent}", FP16, (9, 32, 32), "edges", swiglu=others)
        yield self.case("steep", FP16, (9, 32, 32), "range", swiglu=("alpha",), alpha=100)
        many: dict[str, Any] = {"experts": 40, "topk": 10, "swiglu": every}
        yield self.case("many-clamps", FP16, (5, 32, 16), "edges", **many)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, a = self.options(case), super().inputs(case, rng)
        stored, count = case.params.get("result", case.dtype), a["w1"].shape[0]

        def for_each_expert(name: str) -> Any:
            spread = np.resize(_SWIGLU[name], count)
            values = np.broadcast_to(case.params.get(name, spread), count)
            return read(FP32, values) if name in o.swiglu else OMITTED

        return {
            "input": a["input"],
            "token_selected_experts": a["topk_ids"],
            "token_final_scales": a["topk_weights"],
            "fc1_expert_weights": a["w1"],
            "fc2_expert_weights": a["w2"],
            "output_dtype": stored,
            "quant_scales": Arrays([a["w1_scale"], a["w2_scale"]] * (o.form != "plain")),
            "tp_size": 1 + o.is_later_rank,
            "tp_rank": int(o.is_later_rank),
            "ep_size": 3 if o.one_rank else 1,
            "ep_rank": int(o.one_rank),
            "cluster_size": 1,
            "cluster_rank": 0,
            "fc1_expert_biases": a["w1_bias"],
            "fc2_expert_biases": a["w2_bias"],
            "input_sf": OMITTED,
            **{f"swiglu_{name}": for_each_expert(name) for name in _SWIGLU},
            "output": written(stored, a["input"].shape) if o.into else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        w1, scales = arguments["fc1_expert_weights"], arguments["quant_scales"].operands
        ours = {
            "input": arguments["input"],
            "topk_ids": arguments["token_selected_experts"],
            "topk_weights": arguments["token_final_scales"],
            "w1": w1,
            "w2": arguments["fc2_expert_weights"],
            **dict(zip(("w1_scale", "w2_scale"), scales, strict=False)),
            "w1_bias": given(arguments, "fc1_expert_biases"),
            "w2_bias": None
            if given(arguments, "tp_rank")
            else given(arguments, "fc2_expert_biases"),
            "activation": xllms_activation(
                *(values_given(arguments, f"swiglu_{name}") for name in ("alpha", "limit", "beta"))
            ),
            "layout": "up_gate",
            "first_expert": given(arguments, "ep_rank", 0) * w1.shape[0],
        }
        return dict.fromkeys(results, reference.experts(case, ours, arguments["output_dtype"]))

    def kernel(self, way: str) -> Kernel:
        return Product(way).in_xllm_form
