"""Quantisation to FP8, and its mutants. A case's shape is [rows..., width].

The grouped op's last axis counts groups, each of the parameter `group_size`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelproof.catalog.quantise.reference import MOST, quantised, to_fp8
from kernelproof.numerics.approx import Approx
from kernelproof.numerics.expected import Expected, rounded_exactly
from kernelproof.numerics.formats import BF16, FP8, FP16, FP32, Array
from kernelproof.specs import common_axes, faults, kinds, promises
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import HARDENING, SETTINGS, Case
from kernelproof.specs.faults import fp32
from kernelproof.specs.operand import OMITTED, Operand, given, read, written
from kernelproof.specs.spec import Arguments, Kernel, Results
from kernelproof.specs.tabled import Tabled, fixing, flag

_OF_ROUNDING = ("truncates the result", "multiplies by the scale", "flushes subnormals")
_OF_SCALES = ("takes the largest value for amax", "misses the last element", "has no least scale")
_LEAST_OF_TOKEN = 1 / (MOST * 512)


def _rows(case: Case, rng: np.random.Generator, shape: tuple[int, ...]) -> Operand:
    """Each row spans all of FP8. Some are zeros, and some have their amax last and negative."""
    data = case.params.get("data")
    x = kinds.scaled_rows(rng, shape)
    rows = kinds.as_rows(x)
    if data == "range":
        x = kinds.across_range(rng, shape, case.dtype)
    elif data == "non-finite":
        kinds.plant_non_finite(rng, x)
    elif data == "zeros":
        x *= 0
    elif data == "powers":  # amax / 448 is a power of two, or just beside one
        beside = np.resize([0, 1, -1], len(rows)) * 2 * case.dtype.unit_roundoff
        rows[:, 0] = (1.75 + beside) * np.exp2(np.ceil(np.log2(np.abs(rows).max(-1))))
    elif data is None and x.size:
        rows[:, 1::5] *= 2e-4
        rows[::2, -1] = -2 * np.abs(rows[::2]).max(-1)
        rows[3::7] = 0
        rows[-1, -1] = -1.5 * np.abs(rows).max()
    return read(case.dtype, x)


def _amax(x: Array, way: str, axis: Any) -> Array:
    x = x if way == "takes the largest value for amax" else np.abs(x)
    x = x[..., :-1] if way == "misses the last element" else x
    return np.asarray(x.max(axis, keepdims=True, initial=0), np.float32)


class _Quantiser(Tabled):
    variants = ("by division", "by the reciprocal")

    def axes(self) -> list[Axis]:
        rows = common_axes.of_rows("input", "input", "out")
        return [common_axes.dtypes("input"), *rows, common_axes.batched("input")]

    def cases(self) -> Iterator[Case]:
        return self.row_cases(["out"], ["input"])


class StaticScaledFp8Quant(_Quantiser):
    op = "static_scaled_fp8_quant"
    bugs = (*_OF_ROUNDING, "does not clamp", "clamps to 240")

    def axes(self) -> list[Axis]:
        scales = {"": 0.03, "saturating": 0.004}
        return [*super().axes(), Axis("scale", scales, fault=fixing("scale", [0.03]))]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        out, scale = written(FP8, case.shape), read(FP32, [self.options(case).scale])
        return {"out": out, "input": _rows(case, rng, case.shape), "scale": scale}

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, scale = arguments["input"].values, arguments["scale"].values
        return {"out": quantised(Approx(x), scale.reshape(()))}

    def kernel(self, way: str) -> Kernel:
        def call(out: Array, input: Array, scale: Array) -> None:
            out[...] = to_fp8(fp32(input), scale[0], way)

        return call


class Fp8ScaledQuantize(_Quantiser):
    op, returns = "fp8_scaled_quantize", ("quantised", "scale_used")
    bugs, sliced = (*_OF_ROUNDING, *_OF_SCALES), ("output",)

    def axes(self) -> list[Axis]:
        return [
            *(axis for axis in super().axes() if axis.name != "out_layout"),
            flag("into", "into-output", faults.ignoring("output")),
            Axis("scale", {"": 0, "given-scale": 0.01}, fault=faults.ignoring("scale")),
        ]

    def cases(self) -> Iterator[Case]:
        yield from self.row_cases([], ["input"])
        yield from self.slices((3, 40), into=True)
        yield self.case("zeros", FP16, (3, 40), "range", data="zeros")

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o = self.options(case)
        return {
            "input": _rows(case, rng, case.shape),
            "output": written(FP8, case.shape) if o.into else OMITTED,
            "scale": read(FP32, [o.scale]) if o.scale else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, chosen = arguments["input"].values, given(arguments, "scale")
        scale: Any = np.maximum(Approx([np.abs(x).max(initial=0)]) / MOST, 1e-12)
        scale = Approx(chosen.values) if chosen else scale
        due = dict.fromkeys(results, quantised(Approx(x), scale.reshape(())))
        return due | {"scale_used": scale.stored(FP32)}

    def kernel(self, way: str) -> Kernel:
        def call(input: Array, output: Array | None = None, scale: Array | None = None) -> Any:
            if scale is None:
                least = np.float32(1e-12 * (way != "has no least scale"))
                scale = np.maximum(_amax(fp32(input), way, None).reshape(1) / MOST, least)
            output = np.empty(input.shape, FP8.numpy) if output is None else output
            output[...] = to_fp8(fp32(input), scale[0], way)
            return output, scale

        return call


class DynamicPerTokenScaledFp8Quant(_Quantiser):
    op = "dynamic_per_token_scaled_fp8_quant"
    bugs = (*_OF_ROUNDING, *_OF_SCALES, "does not clamp")
    sliced = ("scale",)

    def axes(self) -> list[Axis]:
        limits = {"": 0, "upper-bound": 0.4}
        return [*super().axes(), Axis("most", limits, fault=faults.ignoring("scale_ub"))]

    def cases(self) -> Iterator[Case]:
        yield from super().cases()
        yield from self.slices((3, 40))

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        most = self.options(case).most
        return {
            "out": written(FP8, case.shape),
            "input": _rows(case, rng, case.shape),
            "scale": written(FP32, (*case.shape[:-1], 1)),
            "scale_ub": read(FP32, [most]) if most else OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, most = arguments["input"].values, given(arguments, "scale_ub")
        amax = np.abs(x).max(-1, keepdims=True, initial=0)
        amax = np.minimum(amax, most.values.item()) if most else amax
        scale: Any = np.maximum(Approx(amax) / MOST, _LEAST_OF_TOKEN)
        stored = scale.reshape(arguments["scale"].shape).stored(FP32)
        return {"out": quantised(Approx(x), scale), "scale": stored}

    def kernel(self, way: str) -> Kernel:
        def call(out: Array, input: Array, scale: Array, scale_ub: Array | None = None) -> None:
            amax = _amax(fp32(input), way, -1)
            amax = amax if scale_ub is None else np.minimum(amax, scale_ub[0])
            scale[...] = np.maximum(amax / MOST, _LEAST_OF_TOKEN * (way != "has no least scale"))
            out[...] = to_fp8(fp32(input), scale, way)

        return call


class PerTokenGroupQuantFp8(_Quantiser):
    op, returns = "per_token_group_quant_fp8", ("quantised", "scales")
    shape_axes = ("rows", "groups")
    bugs = (
        *_OF_ROUNDING,
        *_OF_SCALES,
        "rounds the power of two down",
        "ignores column_major_scales",
    )
    lapses = ("doubles an exact power of two",)

    def axes(self) -> list[Axis]:
        groups = {"": range(2, 9), "one-group": range(1, 2), "many-groups": range(17, 58)}
        rows = {"": range(2, 17), "one-row": range(1, 2), "tens-of-rows": range(17, 70)}
        sizes = {"": 128, "groups-of-64": 64, "odd-groups": range(3, 50, 2), "wide-groups": 1024}
        return [
            common_axes.dtypes("x"),
            common_axes.sizes("rows", rows, "x", 0),
            Axis("groups", groups, fault=faults.stopping("x", 1, lambda width: width // 2)),
            Axis(
                *("group_size", sizes),
                allowed=lambda group_size, groups: group_size != 1024 or groups.start < 17,
                hardening=("odd-groups",),
            ),
            common_axes.layout("x", lambda rows: rows.start > 1),
            Axis("eps", {"": OMITTED, "large-eps": 90.0}, fault=faults.ignoring("eps")),
            Axis("by_column", {"": False, "column-major": True}),
            flag("ue8m0", "ue8m0", faults.ignoring("use_ue8m0")),
        ]

    def cases(self) -> Iterator[Case]:
        for dtype in (BF16, FP16, FP32):
            yield self.case("plain", dtype, (3, 3, 2), *[SETTINGS] * (dtype == BF16))
            yield self.case("non-finite", dtype, (9, 2), "nan", HARDENING, data="non-finite")
            yield self.case("range", dtype, (12, 2), "range", data="range", ue8m0=dtype == BF16)
        yield self.case("powers-of-two", BF16, (3, 2), "ties", data="powers", ue8m0=True)
        yield self.case("by-column", BF16, (3, 2), "strides", by_column=True)
        yield self.case("no-rows", BF16, (0, 2), "empty")

    def promise_of(self, case: Case) -> promises.Promise | None:
        return super().promise_of(case) or (promises.TIES if self.options(case).ue8m0 else None)

    def unit_strides(self, arguments: Arguments) -> Mapping[str, int]:
        return {"quantised": -1, "scales": 0 if given(arguments, "column_major_scales") else -1}

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        o = self.options(case)
        x = _rows(case, rng, (*case.shape, o.group_size))
        x.bits = x.bits.reshape(*case.shape[:-1], case.shape[-1] * o.group_size)
        return {
            "x": x,
            "group_size": o.group_size,
            "eps": o.eps,
            "dtype": OMITTED,
            "column_major_scales": o.by_column or OMITTED,
            "use_ue8m0": o.ue8m0 or OMITTED,
        }

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        x, size = arguments["x"].values, arguments["group_size"]
        amax = np.abs(x).reshape(*x.shape[:-1], x.shape[-1] // size, size).max(-1)
        scales: Any = np.maximum(Approx(amax), given(arguments, "eps", 1e-10)) / MOST
        due = scales.stored(FP32)
        if given(arguments, "use_ue8m0"):  # at a power of two, an inexact quotient may tip over it
            low, high = (np.exp2(np.ceil(np.log2(due.value + s * due.bound))) for s in (-1, 1))
            if case.is_strict:
                high = np.where(due.value == low, low, high)
            got = results["scales"].values if results["scales"].shape == low.shape else low
            due = rounded_exactly(np.where(got == high, high, low), FP32)
            scales = Approx(due.value)
        return {"quantised": quantised(Approx(x), scales.repeat(size, -1)), "scales": due}

    def kernel(self, way: str) -> Kernel:
        def call(
            x: Array,
            group_size: int,
            eps: float = 1e-10,
            dtype: Any = None,
            column_major_scales: bool = False,
            use_ue8m0: bool = False,
        ) -> Any:
            groups = fp32(x).reshape(*x.shape[:-1], x.shape[-1] // group_size, group_size)
            least = np.float32(eps * (way != "has no least scale"))
            scales = np.maximum(_amax(groups, way, -1), least) / np.float32(MOST)
            if use_ue8m0:
                whole = np.floor if way == "rounds the power of two down" else np.ceil
                logs = np.log2(scales.astype(float))
                logs = np.floor(logs) + 1 if way == "doubles an exact power of two" else logs
                scales = fp32(np.exp2(whole(logs)))
            is_by_column = column_major_scales and way != "ignores column_major_scales"
            laid_out = scales[..., 0].copy("F" if is_by_column else "C")
            return to_fp8(groups, scales, way).reshape(x.shape), laid_out

        return call
