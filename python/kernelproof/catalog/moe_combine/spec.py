"""moe_combine_result, and its mutants. A case's shape is its output's, [tokens, hidden]."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import (
    Expected,
    rounded_exactly,
)
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis, Point
from kernelproof.specs.case import HARDENING, SETTINGS, Case
from kernelproof.specs.faults import Rounding, fp32, nearest, truncated, unrounded
from kernelproof.specs.models import Model
from kernelproof.specs.operand import OMITTED, read, written
from kernelproof.specs.spec import Arguments, Fit, Kernel, Mutants, Results, Spec


def _terms(case: Case, arguments: Arguments) -> Approx:
    (tokens, width), topk = case.shape, case.params["topk"]
    rows, weights = (Approx(arguments[name].values) for name in ("gemm2", "reduce_weight"))
    terms: Approx = rows.reshape(tokens, topk, width) * weights[..., None]
    return terms


class MoeCombineResult(Spec):
    op = "moe_combine_result"
    returns = ("result",)
    sizes = ("topk",)

    def cases(self) -> Iterator[Case]:
        yield from kinds.row_cases(self, kinds.edges(4096), topk=3)
        yield from self.model_cases()
        for width, dtype in zip((5120, 6144, 8200, 16_385), itertools.cycle(FLOATS)):
            yield self.case(f"width-{width}", dtype, (2, width), "edges", topk=2)
        for dtype in FLOATS:
            for topk in (1, 2, 4, 5, 6, 7, 8, 9, 10, 16, 17, 40):
                yield self.case(f"top-{topk}", dtype, (2, 2056), "edges", topk=topk)
            yield self.case("into-out", dtype, (7, 769), "forms", SETTINGS, topk=4, out=True)
        for dtype in (FP16, BF16):
            yield self.case("16-bit-weights", dtype, (7, 72), "forms", topk=4, weight_dtype=dtype)
            yield self.case("ties", dtype, (7, 72), "ties", HARDENING, topk=2, data="ties")
        yield self.case("top-0", FP16, (3, 72), "empty", HARDENING, topk=0)
        yield from kinds.layout_cases(
            self, (3, 72), ["out"], ["gemm2", "reduce_weight"], topk=2, out=True
        )

    def axes(self) -> list[Axis]:
        counts = {"": range(2, 5), "top-1": range(1, 2), "many-choices": range(5, 11)}
        width, tail, rows = common_axes.of_rows("gemm2")
        return [
            common_axes.dtypes("gemm2"),
            width,
            tail,
            replace(rows, fault=faults.stopping_short("reduce_weight", 0, rows.values)),
            common_axes.sizes(
                *("topk", counts, "reduce_weight", 1),
                allowed=lambda topk, rows, width: (
                    topk[-1] * rows[-1] * width[-1]
                    < (2_800_000 if rows.start < 2048 else 27_000_000)
                ),
            ),
            Axis("out", {"": False, "into-out": True}, fault=faults.ignoring("out")),
            Axis(
                *("narrow_weights", {"": False, "16-bit-weights": True}),
                fault=faults.misreading("reduce_weight"),
            ),
            common_axes.layout("gemm2", lambda rows, topk: rows.start * topk.start > 1),
            common_axes.layout("reduce_weight", lambda rows: rows.start > 1),
            common_axes.layout(
                "out", lambda rows: rows.start > 1, lambda out_layout, out: out or not out_layout
            ),
            Axis("data", {"": None, "range": "range"}, blunt=("range",)),
        ]

    def case_at(self, point: Point) -> Case:
        params = {name: point[name] for name in ("topk", "out", "data")}
        params |= {"weight_dtype": common_axes.in_16_bits(point)} if point["narrow_weights"] else {}
        shape, layouts = common_axes.shape_at(point), common_axes.layouts_at(point)
        return self.case("", point["dtype"], shape, layouts=layouts, **params)

    def cases_for(self, model: Model) -> Iterator[Case]:
        if routing := model.routing:
            yield from kinds.model_row_cases(self, model.name, [model.hidden], topk=routing.topk)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        (tokens, width), topk = case.shape, case.params["topk"]
        rows, weights = (
            kinds.scaled_rows(rng, (tokens * topk, width), 1),
            rng.random((tokens, topk)),
        )
        if (data := case.params.get("data")) == "non-finite":
            kinds.plant_non_finite(rng, rows[: -4 * topk])
            weights[0], weights[-2, 0] = 0, np.nan  # 0 · NaN is NaN
        elif data == "range":
            rows = kinds.across_range(rng, rows.shape, case.dtype)
            weights = kinds.factors(rng, weights.shape)
            weights[::5] *= 1e-5
            weights[1::7, :1] = 0
            weights[-1] = 32  # some results overflow fp16
        elif data == "ties":
            rows, weights = kinds.halfway_terms(rng, rows.shape, case.dtype), weights * 0 + 0.5
        return {
            "gemm2": read(case.dtype, rows),
            "reduce_weight": read(case.params.get("weight_dtype", FP32), weights),
            "N": tokens,
            "topk": topk,
            "out": written(case.dtype, case.shape) if case.params.get("out") else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        total = _terms(case, arguments).sum(1)
        if case.params.get("data") == "ties" and case.is_strict:
            return dict.fromkeys(results, rounded_exactly(total.value, case.dtype))
        due = total.stored(case.dtype, ("token", "column"), rows_round_alike=False)
        return dict.fromkeys(results, due)

    def cause_of(self, case: Case, arguments: Arguments, results: Results, fits: Fit) -> str:
        total = Approx(case.dtype.round(_terms(case, arguments).value)).sum(1)
        due = replace(total.stored(case.dtype), bias_scale=None)
        is_cause = case.dtype != FP32 and fits(dict.fromkeys(results, due))
        return "Each product is rounded to 16 bits before the sum. Keep them in fp32." * is_cause

    def mutants(self) -> Mutants:
        bugs: dict[str, Kernel] = {
            "16-bit accumulator": _Combine(round_sum=nearest),
            "16-bit weights": _Combine(round_weight=nearest),
            "16-bit products": _Combine(round_term=nearest),
            "truncates the result": _Combine(round_result=truncated),
            "saturates": _Combine(round_result=faults.saturated),
            "skips negative weights": _Combine(weights=lambda w: np.maximum(w, 0)),
            "stops after 8 experts": _Combine(experts=lambda topk: range(min(topk, 8))),
            "drops an odd last expert": _Combine(experts=lambda topk: range(topk // 2 * 2)),
            "renormalises the weights": _Combine(weights=lambda w: w / w.sum(-1, keepdims=True)),
            "takes the weights as [topk, N]": _Combine(
                weights=lambda w: w.reshape(w.shape[::-1]).T
            ),
            "adds to what out holds": _Combine(adds_to_out=True),
            "ignores out": lambda *args: _Combine()(*args[:4]),
            "ignores strides": faults.reading_contiguously(0)(_Combine()),
            "overwrites its input": faults.clobbering(_Combine(), 0),
        }
        backwards = _Combine(experts=lambda topk: range(topk)[::-1])
        orders = itertools.cycle((_Combine(), backwards))
        lapses: dict[str, Kernel] = {
            "rounds ties away": _Combine(round_result=faults.ties_away),
            "adds in another order each time": lambda *args: next(orders)(*args),
        }
        return Mutants(bugs, {"first to last": _Combine(), "last to first": backwards}, lapses)


@dataclass(frozen=True)
class _Combine:
    """The right algorithm, with each step open to replacement."""

    experts: Callable[[int], range] = range
    weights: Callable[[Array], Array] = lambda weights: weights
    round_weight: Rounding = unrounded
    round_term: Rounding = unrounded
    round_sum: Rounding = unrounded
    round_result: Rounding = nearest
    adds_to_out: bool = False

    def __call__(
        self, gemm2: Array, reduce_weight: Array, tokens: int, topk: int, out: Array | None = None
    ) -> Array:
        dtype, width = gemm2.dtype, gemm2.shape[-1]
        out = np.zeros((tokens, width), dtype) if out is None else out
        rows = fp32(gemm2).reshape(tokens, topk, width)
        weights = self.round_weight(self.weights(fp32(reduce_weight)), dtype)
        total = fp32(out) if self.adds_to_out else np.zeros(out.shape, np.float32)
        for j in self.experts(topk):
            term = self.round_term(rows[:, j] * weights[:, j, None], dtype)
            total = self.round_sum(total + term, dtype)
        out[...] = self.round_result(total, dtype)
        return out
