"""The cases and inputs of the two norms."""

from collections.abc import Iterator, Mapping

import numpy as np

from kernelproof.catalog.norm import mutants, reference
from kernelproof.numerics.expected import Expected, rounded_exactly
from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.models import Model
from kernelproof.specs.operand import OMITTED, Operand, Role, read, updated, written
from kernelproof.specs.spec import Arguments, Mutants, Results, Spec

DEFAULT_EPS = 1e-6


def _make_even_handed(rows: Array) -> None:
    """So that a few of them are enough for the test of bias."""
    rows *= 2 / reference.EVEN_HANDED_FACTOR / np.sqrt(np.square(rows).mean(-1, keepdims=True))


def rows_for(case: Case, rng: np.random.Generator) -> Array:
    """Rows of six kinds in turn, each of which shows a fault that the others hide."""
    x = kinds.scaled_rows(rng, case.shape)
    data = case.params.get("data")
    if data == "non-finite":
        kinds.plant_non_finite(rng, x)
    elif data == "level":
        x = np.copysign(4, x)
    elif data == "even-handed":
        _make_even_handed(x)
    elif data == "range":
        x = kinds.across_range(rng, case.shape, case.dtype)
    elif data is None and x.size:
        rows, outlier = kinds.as_rows(x), 4 * np.sqrt(x.shape[-1])
        _make_even_handed(rows[::6])
        rows[1::6] *= 1e-3  # eps matters
        rows[2::6] = np.sign(rows[2::6]) * 1.37  # a 16-bit sum stalls
        rows[3::6, -1] = outlier  # the last element decides the mean
        rows[4::6, 0] = -outlier
        rows[5::6] = (rows[5::6] + 3) * 300  # a mean that is not 0, and squares beyond fp16
        if len(rows) > 6:
            rows[6] = 0
    return x


def _weight(case: Case, rng: np.random.Generator) -> Operand:
    weight = kinds.factors(rng, case.shape[-1:])
    if case.params.get("data") == "range":  # some results overflow fp16, and some are subnormal
        weight *= np.exp2(np.linspace(-16, 14.9, len(weight)))
        weight[1::16], weight[-4:] = 0, 60_000
    return read(case.dtype, weight)


def _eps(arguments: Arguments, name: str) -> float:
    return DEFAULT_EPS if arguments[name] is OMITTED else float(arguments[name])


def _shared_cases(spec: Spec) -> Iterator[Case]:
    yield from kinds.row_cases(spec, kinds.edges(16_384))
    yield from spec.model_cases()
    for width in (512, 1024, 2048, 4096, 8192, 16_384, 32_768):
        yield spec.case(f"level-{width}", FP32, (1, width), "edges", data="level")
    for width, dtype in ((128, FP16), (1024, FP16), *((w, BF16) for w in (128, 1024, 2048, 4096))):
        shape = (4400 // width + 1, width)
        yield spec.case(f"bias-width-{width}", dtype, shape, "bias", data="even-handed")
    for dtype in FLOATS:
        yield spec.case("per-head", dtype, (2, 3, 5, 128), "model")
        yield spec.case("one-axis", dtype, (200,), "edges")
        yield spec.case("very-wide", dtype, (4, 70_000), "edges")
        yield spec.case("large-eps", dtype, (7, 64), "eps", eps=0.25)
        yield spec.case("tiny-eps", dtype, (24, 64), "eps", data="range", eps=1e-12)
        yield spec.case("no-eps", dtype, (6, 64), "eps", eps=0.0)
        yield spec.case("default-eps", dtype, (7, 64), "eps", eps=OMITTED)
        shifted = {"weight": "shifted"}
        yield spec.case("weight-shifted", dtype, (6, 128), "alignment", HARDENING, layouts=shifted)


def _axes(output: str, other: str, eps: str) -> list[Axis]:
    epsilons = {"": 1e-5, "default-eps": OMITTED, "large-eps": 0.25, "tiny-eps": 1e-12}
    fixed_eps = faults.editing(eps, lambda _: 1e-5)
    return [
        common_axes.dtypes("weight"),
        *common_axes.of_rows(output, output, other),
        common_axes.batched(output),
        Axis("eps", epsilons, None, lambda rows: rows.start > 1, fixed_eps, tags=("eps",)),
        Axis("data", {"": None, "range": "range"}, blunt=("range",)),
    ]


class RmsNorm(common_axes.RowWise):
    op = "rms_norm"

    def axes(self) -> list[Axis]:
        return _axes("output", "input", "eps")

    def cases(self) -> Iterator[Case]:
        yield from _shared_cases(self)
        yield from kinds.layout_cases(self, (3, 4, 72), ["output"], ["input"])
        yield self.case("cut-from-qkv", FP16, (2, 2, 128), "strides", strides=(768, 128, 1))
        for dtype in FLOATS:
            yield self.case("in-place", dtype, (7, 520), "aliasing", HARDENING, in_place=True)

    def cases_for(self, model: Model) -> Iterator[Case]:
        widths = [model.hidden, *model.other_norm_widths]
        yield from kinds.model_row_cases(self, model.name, widths, eps=model.eps)
        size = model.head_size  # a norm of each head of q, where the projection left it
        strides = ((model.heads + 2 * model.kv_heads) * size, size, 1)
        if size in model.other_norm_widths:
            label, shape = f"{model.name}-heads-of-qkv", (19, model.heads, size)
            yield self.case(label, model.dtype, shape, "model", eps=model.eps, strides=strides)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        x = read(case.dtype, rows_for(case, rng))
        x.strides = case.params.get("strides")
        if case.params.get("in_place"):
            x.role = Role.UPDATED
        return {
            "output": x if x.role is Role.UPDATED else written(case.dtype, case.shape),
            "input": x,
            "weight": _weight(case, rng),
            "eps": case.params.get("eps", 1e-5),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, weight = arguments["input"].values, arguments["weight"].values
        return {"output": reference.rms_norm(x, weight, _eps(arguments, "eps"), case.dtype)}

    def mutants(self) -> Mutants:
        return mutants.of_rms_norm()


class FusedAddRmsNorm(common_axes.RowWise):
    op = "fused_add_rms_norm"

    def axes(self) -> list[Axis]:
        return _axes("input", "residual", "epsilon")

    def cases(self) -> Iterator[Case]:
        yield from _shared_cases(self)
        yield from kinds.layout_cases(self, (3, 4, 72), ["input", "residual"], [])
        yield self.case("sum-overflows", FP16, (6, 77), "overflow", HARDENING, data="overflow")

    def cases_for(self, model: Model) -> Iterator[Case]:
        return kinds.model_row_cases(self, model.name, [model.hidden], eps=model.eps)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        # The two add up to the rows that are wanted, and often differ in sign.
        total, share = rows_for(case, rng), rng.uniform(-0.5, 1.5, case.shape).astype(np.float32)
        share = share.round() if case.params.get("data") == "level" else share
        part = np.nan_to_num(total * share, nan=1, posinf=1, neginf=1)
        rest = total - part
        if case.params.get("data") == "overflow":  # in a vector and in a tail, beside clean rows
            part[1::4, :1] = rest[1::4, :1] = 40_000
            part[3::4, -1:] = rest[3::4, -1:] = -40_000
        return {
            "input": updated(case.dtype, part),
            "residual": updated(case.dtype, rest),
            "weight": _weight(case, rng),
            "epsilon": case.params.get("eps", 1e-5),
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        exact = arguments["input"].values + arguments["residual"].values
        residual, weight = rounded_exactly(exact, case.dtype), arguments["weight"].values
        eps = _eps(arguments, "epsilon")
        source = residual.value
        if (overflowed := np.isinf(source) & np.isfinite(exact)).any():
            source = np.where(overflowed, exact, source)
        normal = reference.rms_norm(source, weight, eps, case.dtype, exact)
        if overflowed.any():
            normal = reference.admitting_overflow(normal, overflowed, results["input"].values)
        return {"residual": residual, "input": normal}

    def mutants(self) -> Mutants:
        return mutants.of_fused_add_rms_norm()
