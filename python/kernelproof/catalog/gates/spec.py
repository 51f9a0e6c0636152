"""The two gates, and their mutants. A case's shape is its output's, [rows..., width]."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.numerics.approx import Approx, sigmoid
from kernelproof.numerics.expected import Expected
from kernelproof.numerics.formats import BF16, Array
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.faults import fp32, nearest
from kernelproof.specs.operand import OMITTED, given, read, updated, written
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled

ALPHA, LIMIT = 1.702, 7.0


def clamped_swiglu(
    gate: Any, up: Any, alpha: float, limit: float, rnd: Any, offset: float = 1
) -> Any:
    """transformers rounds at every step."""
    gate, up = np.minimum(gate, limit), up.clip(-limit, limit)
    return rnd(up + offset) * rnd(gate * rnd(sigmoid(rnd(gate * alpha))))


def _values(case: Case, rng: np.random.Generator, shape: tuple[int, ...], size: float) -> Array:
    if case.params.get("data") == "range":
        return kinds.across_range(rng, shape, case.dtype)
    x = size * kinds.normal(rng, shape)
    if case.params.get("data") == "non-finite":
        kinds.plant_non_finite(rng, x)
    return x


def _sigmoid(x: Array, way: str) -> Array:
    if way == "divides infinities":
        return fp32(np.exp(x) / (1 + np.exp(x)))
    return fp32((np.tanh(x / 2) + 1) / 2 if way == "by tanh" else 1 / (1 + faults.fast_exp(-x)))


class _Gate(Tabled):
    variants = ("one rounding", "rounds at each step", "by tanh")
    strided: tuple[str, ...]

    def axes(self) -> list[Axis]:
        rows = common_axes.of_rows("out", "out", *self.strided)
        return [common_axes.dtypes("input"), *rows, common_axes.batched("out")]

    def cases(self) -> Iterator[Case]:
        return self.row_cases(["out"], self.strided)


class AttentionGate(_Gate):
    op, strided = "attention_gate", ("input", "gate")
    bugs = (
        *("gates by silu", "swaps its inputs", "divides infinities", "truncates the result"),
        "a sigmoid of 8 bits",
    )

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield self.case("in-place", BF16, (7, 520), "aliasing", HARDENING, in_place=True)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        is_in_place = case.params.get("in_place")
        x = (updated if is_in_place else read)(case.dtype, _values(case, rng, case.shape, 1))
        gate = read(case.dtype, _values(case, rng, case.shape, 2))
        return {
            "out": x if is_in_place else written(case.dtype, case.shape),
            "input": x,
            "gate": gate,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        dtype, gate = arguments["input"].dtype, sigmoid(Approx(arguments["gate"].values))
        out: Any = Approx(arguments["input"].values) * gate.rounded(dtype)
        return dict.fromkeys(results, out.stored(dtype, rows_round_alike=False))

    def kernel(self, way: str) -> Kernel:
        def call(out: Array, input: Array, gate: Array) -> None:
            x, z = map(fp32, (gate, input) if way == "swaps its inputs" else (input, gate))
            share = _sigmoid(z, way) * (z if way == "gates by silu" else 1)
            share = nearest(share, out.dtype) if way == "rounds at each step" else share
            share = nearest(share, BF16.numpy) if way == "a sigmoid of 8 bits" else share
            store = faults.truncated if way == "truncates the result" else nearest
            out[...] = store(x * share, out.dtype)

        return call


class SwigluoaiAndMul(_Gate):
    op, strided = "swigluoai_and_mul", ("input",)
    bugs = (
        *("takes halves", "swaps gate and up", "clamps the gate below", "clamps up only above"),
        *("forgets the 1", "does not clamp the gate"),
    )

    def axes(self) -> list[Axis]:
        return [
            *super().axes(),
            Axis("alpha", {"": OMITTED, "alpha": 0.5}, fault=faults.ignoring("alpha")),
            Axis("limit", {"": OMITTED, "limit": 1.5}, fault=faults.ignoring("limit")),
        ]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o, x = self.options(case), _values(case, rng, (*case.shape[:-1], 2 * case.shape[-1]), 4)
        x[..., -2:-1] = np.abs(x[..., -2:-1]) + 1  # so that the last column is never near 0
        arrays = {"out": written(case.dtype, case.shape), "input": read(case.dtype, x)}
        return {**arrays, "alpha": o.alpha, "limit": o.limit}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, dtype = Approx(arguments["input"].values), arguments["input"].dtype
        how = given(arguments, "alpha", ALPHA), given(arguments, "limit", LIMIT)
        out = clamped_swiglu(x[..., ::2], x[..., 1::2], *how, lambda y: y.rounded(dtype))
        due = out.stored(dtype)
        if due.bias_scale is not None:  # gates at the limit all round alike
            due.bias_scale[x.value[..., ::2] >= how[1]] = 0
        return {"out": due}

    def kernel(self, way: str) -> Kernel:
        def call(out: Array, input: Array, alpha: float = ALPHA, limit: float = LIMIT) -> None:
            out[...] = swiglu_in_fp32(fp32(input), alpha, limit, way, out.dtype)

        return call


def swiglu_in_fp32(
    x: Array, alpha: float, limit: float, way: str, dtype: Any, offset: float = 1
) -> Array:
    def rnd(y: Array) -> Array:
        return nearest(y, dtype) if way == "rounds at each step" else y

    gate, up = np.split(x, 2, -1) if way == "takes halves" else (x[..., ::2], x[..., 1::2])
    gate, up = (up, gate) if way == "swaps gate and up" else (gate, up)
    gate = gate if way == "does not clamp the gate" else np.minimum(gate, limit)
    gate = np.maximum(gate, -limit) if way == "clamps the gate below" else gate
    up = np.clip(up, None if way == "clamps up only above" else -limit, limit)
    active = rnd(gate * rnd(_sigmoid(rnd(gate * np.float32(alpha)), way)))
    return fp32(rnd(up + offset * (way != "forgets the 1")) * active)
