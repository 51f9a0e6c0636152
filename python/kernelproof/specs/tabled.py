"""A spec whose axes are the table of its cases' parameters."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from kernelproof.numerics.formats import BF16, FP16, FP32
from kernelproof.specs import common_axes, faults, kinds
from kernelproof.specs.axes import DTYPE, Axis, Fault, Point
from kernelproof.specs.case import FULL, HARDENING, SETTINGS, Case
from kernelproof.specs.spec import Kernel, Mutants, Spec


class Tabled(Spec):
    """Each axis that is no part of the shape is a parameter, whose default is its first value."""

    shape_axes: tuple[str, ...] = (
        "rows",
        "width",
    )  # "batch" comes before them, and "tail" is added
    other_defaults: Mapping[str, Any] = {}  # of the parameters that only listed cases have
    bugs: tuple[str, ...]  # the ways of `kernel` that are wrong
    variants: tuple[str, ...]  # and those that are right, of which the first is the plainest
    lapses: tuple[str, ...] = ()  # and those that are right only without --strict
    sliced: tuple[str, ...] = ()  # the arrays whose strides no axis varies, but `slices` does

    @abstractmethod
    def kernel(self, way: str) -> Kernel:
        """The op on numpy arrays."""

    def mutants(self) -> Mutants:
        bugs, variants, lapses = (
            {way: self.kernel(way) for way in ways}
            for ways in (self.bugs, self.variants, self.lapses)
        )
        for name in self.sliced:
            plain = variants[self.variants[0]]
            bugs[f"ignores the strides of {name}"] = faults.reading_contiguously(name)(plain)
        return Mutants(bugs, variants, lapses)

    def slices(self, shape: tuple[int, ...], usual: str = "", **params: Any) -> Iterator[Case]:
        """Engines pass the `usual` one as a slice, so a kernel may decline only the others."""
        if usual:
            layouts = {usual: "padded"}
            yield self.case(f"{usual}-slice", BF16, shape, "strides", layouts=layouts, **params)
        if layouts := {name: "padded" for name in self.sliced if name != usual}:
            yield self.case("slices", BF16, shape, "strides", HARDENING, layouts=layouts, **params)

    def planting(self, way: str) -> Fault:
        return lambda _: self.kernel(way)

    def case_at(self, point: Point) -> Case:
        *leading, last = (point[name] for name in self.shape_axes)
        shape = (*point.get("batch", ()), *leading, last + point.get("tail", 0))
        params = {name: point[name] for name in self._defaults if name in point}
        return self.case("", point[DTYPE], shape, layouts=common_axes.layouts_at(point), **params)

    def options(self, case: Case) -> Any:
        return SimpleNamespace(**{**self._defaults, **case.params})

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        skipped = (DTYPE, "batch", "tail", *self.shape_axes)
        firsts = {axis.name: next(iter(axis.values.values())) for axis in self.axes()}
        return {"data": None, **self.other_defaults} | {
            name: value.start if isinstance(value, range) else value
            for name, value in firsts.items()
            if name not in skipped and not name.endswith("_layout")
        }

    def row_cases(
        self, written: Sequence[str], read: Sequence[str], unit: int = 1, **params: Any
    ) -> Iterator[Case]:
        """For a shape of [rows..., width], what its axes leave out, in multiples of `unit`."""
        for dtype in (BF16, FP16, FP32):
            tags = [SETTINGS] * (dtype == BF16)
            yield self.case("plain", dtype, (7, 77 * unit), "tails", *tags, **params)
            shape = (19, 72 * unit)
            yield self.case(
                "non-finite", dtype, shape, "nan", HARDENING, data="non-finite", **params
            )
            yield self.case("range", dtype, shape, "range", data="range", **params)
        for dtype in (BF16, FP16):
            yield self.case(
                "bias", dtype, (kinds.BIAS_ROWS, 40 * unit), "bias", data="plain", **params
            )
        for width, dtype in zip((1, 7, 33, 16_500), kinds.any_dtype(), strict=False):
            yield self.case(f"width-{width}", dtype, (2, width * unit), "edges", **params)
        yield self.case("no-rows", BF16, (0, 128 * unit), "empty", **params)
        shifted = dict.fromkeys((*written, *read), "shifted")
        yield self.case(
            "shifted", FP16, (3, 72 * unit), "alignment", HARDENING, layouts=shifted, **params
        )
        shape = (kinds.GRID_LIMIT + 1, 8 * unit)
        yield self.case("many-rows", FP16, shape, "grid", suites=FULL, data="plain", **params)
        yield from kinds.layout_cases(self, (3, 72 * unit), written, read, suites=FULL, **params)


def flag(name: str, word: str, fault: Fault, matters: Any = None, allowed: Any = None) -> Axis:
    return Axis(name, {"": False, word: True}, allowed, matters, fault)


def fixing(name: str, value: Any) -> Fault:
    """Takes an argument to have this value."""
    return faults.editing(name, lambda _: value)
