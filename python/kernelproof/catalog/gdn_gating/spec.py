"""fused_gdn_gating, and its mutants. A case's shape is [tokens..., heads]."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx, sigmoid
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import FP32, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import Case
from kernelproof.specs.faults import fp32
from kernelproof.specs.operand import OMITTED, given, read
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled


class FusedGdnGating(Tabled):
    op, returns = "fused_gdn_gating", ("g", "strength")
    variants = ("by log1p", "by the logarithm of a sum")
    bugs = (
        *("takes A_log for A", "adds the bias after the softplus", "has no threshold"),
        *("rounds g to 16 bits", "does not divide by beta"),
    )

    def axes(self) -> list[Axis]:
        heads = {"": range(16, 65, 8), "few-heads": range(8, 9), "many-heads": range(264, 300, 8)}
        rows = {"": range(2, 17), "one-token": range(1, 2), "hundreds-of-tokens": range(260, 300)}
        return [
            common_axes.dtypes("a"),
            common_axes.sizes("width", heads, "a", -1),
            common_axes.tail("b"),
            common_axes.sizes("rows", rows, "b", 0),
            *(common_axes.layout(name, lambda rows: rows.start > 1) for name in ("a", "b")),
            Axis("wide_constants", {"": True, "16-bit-constants": False}),
            Axis("beta", {"": OMITTED, "beta": 0.4}, fault=faults.ignoring("beta")),
            Axis("threshold", {"": OMITTED, "threshold": 0.5}, fault=faults.ignoring("threshold")),
        ]

    def cases(self) -> Iterator[Case]:
        return self.row_cases([], ["a", "b"])

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, heads = self.options(case), case.shape[-1]
        dtype = FP32 if o.wide_constants else case.dtype
        a, b = 3 * kinds.normal(rng, (2, *case.shape))
        a[..., 0] = 4  # beyond the lower threshold
        if o.data == "range":
            a, b = a * 60, b * 30
        elif o.data == "non-finite":
            kinds.plant_non_finite(rng, a)
            kinds.plant_non_finite(rng, b)
        return {
            "A_log": read(dtype, np.log(rng.uniform(0.01, 16, heads))),
            "a": read(case.dtype, a),
            "b": read(case.dtype, b),
            "dt_bias": read(dtype, kinds.factors(rng, (heads,))),
            "beta": o.beta,
            "threshold": o.threshold,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        a_log, a, b, bias = (Approx(arguments[n].values) for n in ("A_log", "a", "b", "dt_bias"))
        beta, threshold = given(arguments, "beta", 1.0), given(arguments, "threshold", 20.0)
        x: Any = a + bias
        scaled = x * beta
        soft: Any = (np.maximum(scaled, 0) + np.log1p(np.exp(-abs(scaled)))) / beta
        is_linear = scaled.value > threshold
        softplus: Any = np.where(is_linear, x, soft)
        is_close = np.abs(scaled.value - threshold) <= scaled.error
        softplus = softplus.or_else(np.where(is_linear != is_close, x.value, soft.value))
        return {
            "g": (-np.exp(a_log) * softplus).stored(FP32),
            "strength": sigmoid(b).stored(arguments["b"].dtype, rows_round_alike=False),
        }

    def kernel(self, way: str) -> Kernel:
        def call(
            A_log: Array, a: Array, b: Array, dt_bias: Array, beta: float = 1, threshold: float = 20
        ) -> Any:
            is_late = way == "adds the bias after the softplus"
            x = fp32(a) + (0 if is_late else fp32(dt_bias))
            power = np.exp(x * np.float32(beta))
            soft = np.log(1 + power) if way == "by the logarithm of a sum" else np.log1p(power)
            soft = soft / np.float32(1 if way == "does not divide by beta" else beta)
            soft = np.where(
                (x * np.float32(beta) > threshold) & (way != "has no threshold"), x, soft
            )
            rate = fp32(A_log) if way == "takes A_log for A" else np.exp(fp32(A_log))
            g = fp32(-rate * (soft + (fp32(dt_bias) if is_late else 0)))
            g = faults.nearest(g, a.dtype) if way == "rounds g to 16 bits" else g
            return g, (1 / (1 + np.exp(-fp32(b)))).astype(b.dtype)

        return call
