"""The norms beside Llama's. A case's shape is [rows..., width].

Its parameters are `eps` and `wide_weights` (in fp32). The gated norm also has `gate` ("after",
"before" or ""), `bias`, `centres` and `groups`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.catalog.norm.spec import rows_for
from kernelproof.catalog.norm_forms.mutants import Form
from kernelproof.catalog.quantise.reference import quantised
from kernelproof.numerics.approx import Approx, sigmoid
from kernelproof.numerics.expected import Expected, rounded_exactly
from kernelproof.numerics.formats import BF16, FP8, FP32, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.operand import Operand, given, read, updated, written
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing, flag

_BUGS = ("ignores eps", "divides by width - 1", "16-bit accumulators", "truncates the result")
_OF_ONE_PLUS = ("forgets the 1", "forms 1 + weight in 16 bits")


def _inverse_root(x: Any, eps: float) -> Any:
    return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def _normalised(x: Any, eps: float) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def _added(arguments: Arguments, eps: float) -> tuple[Approx, Expected]:
    """The normalised sum, which a kernel may take before or after rounding, and the residual."""
    exact = arguments["input"].values + arguments["residual"].values
    residual = rounded_exactly(exact, arguments["residual"].dtype)
    return _normalised(Approx(residual.value), eps).or_else(_normalised(exact, eps)), residual


class _Norm(Tabled):
    variants: tuple[str, ...] = ("one rounding", "serial sum")
    names: tuple[str, str, str]  # of an array that its rows pass through, its weight and its eps
    strided: tuple[str, ...]

    def axes(self) -> list[Axis]:
        rows, weight, eps = self.names
        epsilons = {"": 1e-5, "large-eps": 0.25}
        return [
            common_axes.dtypes(rows),
            *common_axes.of_rows(rows, *self.strided),
            common_axes.batched(rows),
            Axis("eps", epsilons, None, lambda rows: rows.start > 1, fixing(eps, 1e-5)),
            flag("wide_weights", "fp32-weights", faults.misreading(weight)),
        ]

    def cases(self) -> Iterator[Case]:
        return self.row_cases(self.strided, [])

    def weight(self, case: Case, rng: np.random.Generator, offset: float = 0) -> Operand:
        dtype = FP32 if self.options(case).wide_weights else case.dtype
        return read(dtype, (kinds.factors(rng, case.shape[-1:]) - offset) / (1 + 2 * offset))

    def addends(self, case: Case, rng: np.random.Generator) -> tuple[Array, Array]:
        total = rows_for(case, rng)
        part = np.nan_to_num(total * rng.uniform(-0.5, 1.5, case.shape), nan=1, posinf=1, neginf=1)
        return part, total - part


class GemmaRmsNorm(_Norm):
    op = "gemma_rms_norm"
    names, strided = ("x", "gamma", "epsilon"), ("norm_out", "x")
    bugs, sliced = (*_BUGS, *_OF_ONE_PLUS), ("rstd_out",)
    other_defaults = {"in_place": False}  # noqa: RUF012

    def axes(self) -> list[Axis]:
        return [*super().axes(), flag("rstd", "rstd", fixing("rstd_out", None))]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case("in-place", BF16, (7, 520), "aliasing", HARDENING, in_place=True)
        yield from self.slices((3, 40), rstd=True)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o = self.options(case)
        x = (updated if o.in_place else read)(case.dtype, rows_for(case, rng))
        return {
            "x": x,
            "gamma": self.weight(case, rng, 1),
            "epsilon": o.eps,
            "rstd_out": written(FP32, (*case.shape[:-1], 1)) if o.rstd else None,
            "norm_out": x if o.in_place else written(case.dtype, case.shape),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, eps = Approx(arguments["x"].values), arguments["epsilon"]
        out = _normalised(x, eps) * (1 + Approx(arguments["gamma"].values))
        due = dict.fromkeys(results, out.stored(arguments["x"].dtype))
        return due | ({"rstd_out": _inverse_root(x, eps).stored(FP32)} if "rstd_out" in due else {})

    def kernel(self, way: str) -> Kernel:
        return Form(way).gemma


class GemmaFusedAddRmsNorm(_Norm):
    op = "gemma_fused_add_rms_norm"
    names, strided = ("input", "weight", "epsilon"), ("input", "residual")
    bugs = (*_BUGS, "forgets the 1", "does not store the residual")
    variants = (*_Norm.variants, "normalises the unrounded sum")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        x, residual = (updated(case.dtype, part) for part in self.addends(case, rng))
        weight, eps = self.weight(case, rng, 1), self.options(case).eps
        return {"input": x, "residual": residual, "weight": weight, "epsilon": eps}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        normal, residual = _added(arguments, given(arguments, "epsilon", 1e-6))
        out: Any = normal * (1 + Approx(arguments["weight"].values))
        return {"input": out.stored(residual.dtype), "residual": residual}

    def kernel(self, way: str) -> Kernel:
        return Form(way).gemma_fused


class GatedLayerNorm(_Norm):
    op, returns = "gated_layer_norm", ("result",)
    names, strided = ("x", "weight", "eps"), ("x",)
    bugs = (
        *_BUGS,
        *("adds 1 to the weight", "gates by the sigmoid", "gates before the norm"),
        *("divides infinities", "takes any groups for four"),
    )
    sliced = ("z",)
    variants = (*_Norm.variants, "rounds at each step")

    def axes(self) -> list[Axis]:
        gates = {"": "after", "gate-first": "before", "no-gate": ""}
        return [
            *super().axes(),
            Axis("gate", gates, fault={"gate-first": faults.ignoring("norm_before_gate")}),
            flag("bias", "bias", fixing("bias", None)),
            flag("centres", "layer-norm", faults.ignoring("is_rms_norm")),
            Axis(
                *("groups", {"": 1, "groups": 4}, lambda groups, tail: groups == 1 or not tail),
                fault=faults.ignoring("group_size"),
            ),
        ]

    def cases(self) -> Iterator[Case]:
        yield from self.row_cases([], ["x", "z"])
        yield from self.slices((3, 40), "z")
        yield self.case("three-groups", BF16, (7, 120), "edges", groups=3)

    def allows(self, case: Case) -> bool:
        return bool(case.shape[-1] % self.options(case).groups == 0)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, z = self.options(case), 2 * kinds.normal(rng, case.shape)
        z[..., ::3] *= 40 if o.data == "range" else 1  # past the range of exp
        return {
            "x": read(case.dtype, rows_for(case, rng)),
            "weight": self.weight(case, rng),
            "bias": self.weight(case, rng) if o.bias else None,
            "eps": o.eps,
            "z": read(case.dtype, z) if o.gate else None,
            "group_size": case.shape[-1] // o.groups if o.groups > 1 else -1,
            "norm_before_gate": o.gate != "before",
            "is_rms_norm": not o.centres,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        dtype, shape = arguments["x"].dtype, arguments["x"].shape
        x: Any = Approx(arguments["x"].values)
        z, bias = given(arguments, "z"), given(arguments, "bias")
        gate: Any = z and Approx(z.values) * sigmoid(Approx(z.values))
        is_after = given(arguments, "norm_before_gate", True)
        x = x * gate if z and not is_after else x
        size = given(arguments, "group_size", -1)
        x = x.reshape(*shape[:-1], shape[-1] // size, size) if size > 0 else x
        x = x if given(arguments, "is_rms_norm", True) else x - x.mean(-1, keepdims=True)
        out = _normalised(x, arguments["eps"]).reshape(shape).rounded(dtype)
        out = out * Approx(arguments["weight"].values)
        out = out.rounded(dtype) + Approx(bias.values) if bias else out
        out = out.rounded(dtype) * gate.rounded(dtype) if z and is_after else out
        return {"result": out.stored(dtype)}

    def kernel(self, way: str) -> Kernel:
        return Form(way).gated


class RmsNormStaticFp8Quant(_Norm):
    op = "rms_norm_static_fp8_quant"
    names = ("input", "weight", "epsilon")
    strided: tuple[str, ...] = ("out", "input")
    bugs: tuple[str, ...] = (*_BUGS, "multiplies by the scale", "does not clamp")
    variants: tuple[str, ...] = (*_Norm.variants, "rounds at each step")

    def axes(self) -> list[Axis]:
        scales = {"": 0.03, "saturating": 0.004, "subnormal-results": 40.0}
        return [*super().axes(), Axis("scale", scales, blunt=("subnormal-results",))]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        x = read(case.dtype, rows_for(case, rng))
        return {"out": written(FP8, case.shape), "input": x, **self.rest(case, rng)}

    def rest(self, case: Case, rng: np.random.Generator) -> Arguments:
        o = self.options(case)
        return {"weight": self.weight(case, rng), "scale": read(FP32, [o.scale]), "epsilon": o.eps}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        eps, dtype, due = given(arguments, "epsilon", 1e-6), arguments["input"].dtype, {}
        if "residual" in arguments:
            normal, due["residual"] = _added(arguments, eps)
        else:
            normal = _normalised(Approx(arguments["input"].values), eps)
        out: Any = normal.rounded(dtype) * Approx(arguments["weight"].values)
        return {**due, "out": quantised(out.rounded(dtype), arguments["scale"].values.reshape(()))}

    def kernel(self, way: str) -> Kernel:
        return Form(way).quantised


class FusedAddRmsNormStaticFp8Quant(RmsNormStaticFp8Quant):
    op = "fused_add_rms_norm_static_fp8_quant"
    strided = ("out", "input", "residual")
    bugs = (*RmsNormStaticFp8Quant.bugs, "does not store the residual")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        x, residual = self.addends(case, rng)
        arrays = {"input": read(case.dtype, x), "residual": updated(case.dtype, residual)}
        return {"out": written(FP8, case.shape), **arrays, **self.rest(case, rng)}

    def kernel(self, way: str) -> Kernel:
        return Form(way).fused_quantised
