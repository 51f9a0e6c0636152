"""The axes that most ops have. Each takes the name of the argument in which its bug is planted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kernelproof.numerics.formats import BF16, FLOATS, FP32, DType
from kernelproof.specs import faults
from kernelproof.specs.axes import DTYPE, Axis, Point, Rule
from kernelproof.specs.case import Case
from kernelproof.specs.models import Model
from kernelproof.specs.spec import Spec

LARGE_POOL = 1 << 16  # blocks or rows that lie unused before those that a call names
BLOCK_SIZES = {
    "": range(16, 17),
    "blocks-of-1": range(1, 2),
    "odd-blocks": range(3, 16, 2),
    "large-blocks": range(32, 545, 16),
}

_WIDTHS = {
    "": range(16, 257, 8),
    "wide": range(264, 1281, 8),
    "wider": range(2056, 5121, 8),
    "widest": range(8200, 10_241, 8),
}
_ROWS = {
    "": range(2, 17),
    "one-row": range(1, 2),
    "tens-of-rows": range(17, 41),
    "more-rows": range(41, 257),
    "hundreds-of-rows": range(513, 545),
    "thousands-of-rows": range(2049, 2081),
}
_HEAVY = "thousands-of-rows"
# Larger cases would take most of a run's time on a simulator.
_MOST_ELEMENTS, _MOST_IF_HEAVY = 700_000, 11_000_000


def dtypes(argument: str, among: Sequence[DType] = FLOATS, matters: Rule | None = None) -> Axis:
    values = {dtype.name: dtype for dtype in among}
    return Axis(DTYPE, values, matters=matters, fault=faults.misreading(argument))


def in_16_bits(point: Point) -> DType:
    """For a second float argument. Beside fp32 it differs from the first."""
    return BF16 if point[DTYPE] == FP32 else point[DTYPE]


def sizes(
    name: str,
    bands: Mapping[str, range],
    argument: str,
    axis: int,
    allowed: Rule | None = None,
    matters: Rule | None = None,
) -> Axis:
    fault = faults.stopping_short(argument, axis, bands)
    costly = tuple(word for word, band in bands.items() if band.start > bands[""].start)
    return Axis(name, bands, allowed, matters, fault, costly=costly)


def tail(argument: str) -> Axis:
    """Elements to add to a multiple of 8."""
    whole_vectors = faults.stopping(argument, -1, lambda size: size // 8 * 8)
    return Axis("tail", {"": 0, "tail": range(1, 8)}, fault=whole_vectors, tags=("tails",))


def layout(argument: str, matters: Rule | None = None, allowed: Rule | None = None) -> Axis:
    values = {"": None, f"{argument}-padded": "padded", f"{argument}-ragged": "ragged"}
    return Axis(
        *(f"{argument}_layout", values, allowed, matters, faults.reading_contiguously(argument)),
        tags=("strides",),
        hardening=(f"{argument}-ragged",),
    )


def layouts_at(point: Point) -> dict[str, str]:
    chosen = {name: value for name, value in point.items() if name.endswith("_layout") and value}
    return {name.removesuffix("_layout"): value for name, value in chosen.items()}


def _is_small(rows: range, width: range) -> bool:
    return rows[-1] * width[-1] < (_MOST_IF_HEAVY if rows == _ROWS[_HEAVY] else _MOST_ELEMENTS)


def of_rows(output: str, *strided: str) -> list[Axis]:
    """For an op that works row by row. `shape_at` gives its shape."""
    return [
        sizes("width", _WIDTHS, output, -1),
        tail(output),
        replace(sizes("rows", _ROWS, output, -2, _is_small), heavy=(_HEAVY,)),
        *(layout(argument, lambda rows: rows.start > 1) for argument in strided),
    ]


def batched(output: str) -> Axis:
    """Further leading axes."""
    batches = {"": (), "batched": (2,), "four-axes": (2, 2)}
    return Axis(
        *("batch", batches, lambda batch, rows, width: not batch or rows[-1] * width[-1] < 170_000),
        fault=faults.stopping(output, 0, lambda _: 1),
    )


def shape_at(point: Point) -> tuple[int, ...]:
    return (*point.get("batch", ()), point["rows"], point["width"] + point["tail"])


def most_slots(model: Model) -> int:
    """In a block of a large pool, so that each cache spans at most 2 GiB."""
    return (1 << 31) // (LARGE_POOL * model.kv_heads * model.cached_size * model.dtype.itemsize)


class RowWise(Spec):
    """An op whose axes are `of_rows`. Each further axis becomes a parameter of its cases."""

    def case_at(self, point: Point) -> Case:
        sizes = (DTYPE, "batch", "rows", "width", "tail")
        params = {n: v for n, v in point.items() if n not in sizes and not n.endswith("_layout")}
        return self.case("", point[DTYPE], shape_at(point), layouts=layouts_at(point), **params)
