"""The cases and inputs of the gated activations. A case's shape is its output's."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from kernelproof.catalog.activation import mutants, reference
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import BF16, FLOATS, FP16, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, SETTINGS, Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import read, written
from kernelproof.specs.spec import Arguments, Mutants, Results


def _gates_and_ups(case: Case, rng: np.random.Generator) -> Array:
    gate, up = kinds.scaled_rows(rng, case.shape, 1.5), kinds.factors(rng, case.shape)
    data = case.params.get("data")
    if data == "every-gate":
        every = case.dtype.decode(np.arange(1 << 16, dtype=np.uint16)).reshape(case.shape)
        gate = np.where(np.abs(every) < 1e38, every, 0)  # beyond that, gate · 2 overflows fp32
    elif data == "wide":
        gate = np.linspace(-120, 120, gate.size).reshape(case.shape)
    elif data == "range":
        up = kinds.across_range(rng, case.shape, case.dtype)
        gate[-1] *= 8  # some results overflow fp16
    both = np.concatenate([gate, up], -1)
    if data == "non-finite":
        kinds.plant_non_finite(rng, both)
    return both


class Gated(common_axes.RowWise):
    def __init__(self, mode: str) -> None:
        self.mode = mode
        self.op = f"{mode}_and_mul"

    def cases(self) -> Iterator[Case]:
        yield from kinds.row_cases(self, [*kinds.edges(4096), 8448])
        yield from self.model_cases()
        for width, dtype in zip(
            (6144, 9728, 11_008, 17_408, 24_577, 53_248, 73_728), itertools.cycle(FLOATS)
        ):
            yield self.case(f"width-{width}", dtype, (2, width), "edges")
        for dtype in (FP16, BF16):
            yield self.case("every-gate", dtype, (64, 1024), "overflow", data="every-gate")
        for dtype in FLOATS:
            yield self.case("wide-gates", dtype, (7, 343), "overflow", data="wide")
            yield self.case("one-axis", dtype, (200,), "edges")
            yield self.case("batched", dtype, (2, 3, 5, 40), "forms")
        yield from kinds.layout_cases(self, (3, 4, 72), ["out"], ["input"])

    def axes(self) -> list[Axis]:
        data = {"": None, "range": "range", "large-gates": "wide"}
        return [
            common_axes.dtypes("input"),
            *common_axes.of_rows("out", "out", "input"),
            common_axes.batched("out"),
            Axis("data", data, blunt=("range", "large-gates")),
        ]

    def cases_for(self, model: Model) -> Iterator[Case]:
        return kinds.model_row_cases(self, model.name, [model.mlp_width, *model.other_mlp_widths])

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        gates_and_ups = read(case.dtype, _gates_and_ups(case, rng))
        return {"out": written(case.dtype, case.shape), "input": gates_and_ups}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        mode = arguments.get("act_mode", self.mode)
        return {"out": reference.act_and_mul(mode, arguments["input"].bits, case.dtype)}

    def mutants(self) -> Mutants:
        return mutants.of_gated(self.mode)


class ActAndMul(Gated):
    def __init__(self) -> None:
        super().__init__("act")

    def cases(self) -> Iterator[Case]:
        for mode in reference.GATES:
            for dtype in FLOATS:
                yield self.case(mode, dtype, (7, 769), "tails", SETTINGS, mode=mode)
                yield self.case(f"{mode}-bias", dtype, (kinds.BIAS_ROWS, 136), "bias", mode=mode)
                yield self.case(f"{mode}-wide", dtype, (7, 343), "overflow", mode=mode, data="wide")
                yield self.case(f"{mode}-range", dtype, (24, 72), "range", mode=mode, data="range")
            yield self.case(f"{mode}-no-rows", BF16, (0, 7168), "empty", mode=mode)
            yield self.case(f"{mode}-width-8448", BF16, (3, 8448), "edges", mode=mode)
        ways = itertools.cycle(itertools.product(reference.GATES, FLOATS))
        for width, (mode, dtype) in zip(kinds.edges(4096), ways, strict=False):
            yield self.case(f"{mode}-width-{width}", dtype, (3, width), "edges", mode=mode)
        yield self.case("many-rows", FP16, (kinds.GRID_LIMIT + 1, 2), "grid")
        yield from kinds.layout_cases(self, (3, 4, 72), ["out"], ["input"], mode="gelu")
        yield self.case("non-finite", FP16, (19, 72), "nan", HARDENING, data="non-finite")

    def axes(self) -> list[Axis]:
        modes = {"": "silu"} | {mode: mode for mode in reference.GATES if mode != "silu"}
        always_silu = faults.editing("act_mode", lambda _: "silu")
        return [*super().axes(), Axis("mode", modes, fault=always_silu)]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return {**super().inputs(case, rng), "act_mode": case.params.get("mode", "silu")}

    def mutants(self) -> Mutants:
        return mutants.of_act_and_mul()


SPECS = (Gated("silu"), Gated("gelu"), Gated("gelu_tanh"), ActAndMul())
