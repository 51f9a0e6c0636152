"""What softcap must give, on which calls, and the kernels that test that verdict."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kernelproof.numerics.formats import FLOATS, Array, DType
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.operand import read, updated, written
from kernelproof.specs.spec import Arguments, Kernel, Mutants


class Softcap(common_axes.RowWise):
    op = "softcap"

    def reference(self, input: Any, cap: float, dtype: DType) -> Any:
        return cap * np.tanh((input / cap).rounded(dtype)).rounded(dtype)  # as transformers rounds

    def axes(self) -> list[Axis]:
        caps = {"": 30.0, "small-cap": 0.3, "large-cap": 500.0}
        return [
            common_axes.dtypes("input"),
            *common_axes.of_rows("out", "out", "input"),
            common_axes.batched("out"),
            Axis("cap", caps, fault=faults.editing("cap", lambda _: 30.0)),
        ]

    def cases(self) -> Iterator[Case]:
        yield from kinds.row_cases(self, [1, 7, 8, 33, 256, 1000, 4097])
        yield from kinds.layout_cases(self, (3, 4, 72), ["out"], ["input"])
        for dtype in FLOATS:
            yield self.case("in-place", dtype, (7, 520), "aliasing", HARDENING, in_place=True)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        cap, data = case.params.get("cap", 30.0), case.params.get("data")
        x = cap * kinds.scaled_rows(rng, case.shape)
        if data == "range":
            x = kinds.across_range(rng, case.shape, case.dtype)
        elif data == "non-finite":
            kinds.plant_non_finite(rng, x)
        if case.params.get("in_place"):
            return dict.fromkeys(("out", "input"), updated(case.dtype, x)) | {"cap": cap}
        return {"out": written(case.dtype, case.shape), "input": read(case.dtype, x), "cap": cap}

    def mutants(self) -> Mutants:
        right, exp = _kernel(np.tanh), faults.fast_exp
        bugs = {
            "clamps": _kernel(lambda x: x.clip(-1, 1)),
            "divides infinities": _kernel(lambda x: (exp(2 * x) - 1) / (exp(2 * x) + 1)),
            "a tanh of 11 bits": _kernel(lambda x: faults.nearest(np.tanh(x), np.float16)),
            "truncates the result": _kernel(np.tanh, faults.truncated),
            **faults.of_rows(right),
        }
        by_exp = _kernel(lambda x: 1 - 2 / (exp(2 * x) + 1))
        variants = {"tanh": right, "by an exponential": by_exp, "rounds at each step": _stepwise}
        return Mutants(bugs, variants)


def _stepwise(out: Array, input: Array, cap: float) -> None:
    quotient = faults.nearest(faults.fp32(input) / np.float32(cap), out.dtype)
    out[...] = np.float32(cap) * faults.nearest(np.tanh(quotient), out.dtype)


def _kernel(tanh: Callable[[Array], Array], store: faults.Rounding = faults.nearest) -> Kernel:
    def call(out: Array, input: Array, cap: float) -> None:
        out[...] = store(np.float32(cap) * tanh(faults.fp32(input) / np.float32(cap)), out.dtype)

    return call
