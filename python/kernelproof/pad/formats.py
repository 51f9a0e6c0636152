"""How a weight matrix is stored: its tensors, its blocks, and what a dummy entry holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from kernelproof.pad.geometry import ceil_div
from kernelproof.pad.rules import COLUMNS, ROWS

FLOATS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16"}
SUPPORTED = (
    "fp32, fp16, bf16, FP8 (E4M3 per tensor, row or block), MXFP4, NVFP4, AWQ, GPTQ and "
    "compressed-tensors' integers"
)
_FLOAT = tuple(FLOATS)
_WORD_BITS = 32
_E8M0_ONE, _E8M0_SMALLEST, _E4M3_ONE = 0x7F, 0x00, 0x38
# The smallest normal fp16. Some kernels requantise a matrix's scales by the largest among them.
_SMALL_SCALE = 2.0**-14

# How many rows and columns of the matrix one stored entry covers. WHOLE: all of them, however many.
Grain = tuple[int, int]
WHOLE = 0


class Content(Enum):
    VALUES = auto()  # they move with their rows and columns
    GROUP_INDEX = auto()  # each column's group, so the values change when groups move
    SHAPE = auto()  # the matrix's own


@dataclass(frozen=True)
class Part:
    """One of the tensors that store a matrix."""

    dtypes: tuple[str, ...]
    grain: Grain = (1, 1)
    fill: float = 0  # a number, or the bits of an entry that is no float of 16 or 32 bits
    column_fill: float | None = None  # where dummy columns need another
    transposed: bool = False
    tail: tuple[int, ...] = ()  # further axes of each entry
    content: Content = Content.VALUES
    optional: bool = False

    def fill_along(self, dim: int) -> float:
        return self.column_fill if dim == COLUMNS and self.column_fill is not None else self.fill

    def layouts(self, rank: int) -> list[list[int]]:
        """The orders in which it may hold the matrix's axes: one of length 1 may be left out."""
        order = list(range(rank))[:: -1 if self.transposed else 1]
        whole = [dim for dim in order if self._grain(dim) == WHOLE]
        return [[dim for dim in order if dim not in whole[:n]] for n in range(len(whole) + 1)]

    def shape(self, matrix: tuple[int, ...], layout: list[int]) -> tuple[int, ...]:
        if self.content is Content.SHAPE:
            return (len(matrix),)
        sizes = (ceil_div(matrix[d], self._grain(d) or matrix[d]) for d in layout)
        return (*sizes, *self.tail)

    def _grain(self, dim: int) -> int:
        return self.grain[dim] if dim < len(self.grain) else 1


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    parts: Mapping[str, Part]  # by the last part of their names, the weights first
    shard_multiple: tuple[int, int] = (1, 1)  # of each rank's rows, or columns
    # Real rows, or columns, must come in whole runs of this many, or the dummies that follow would
    # share a word or a zero point with them. WHOLE: nothing can follow them.
    closed_runs: tuple[int, int] = (1, 1)
    # Some engines refuse these at any number of ranks:
    act_order: bool = False
    beyond_marlin: bool = False  # GPTQ that is asymmetric, or of two bits

    @property
    def group(self) -> int:
        """The columns that share a scale, where a format has a group index."""
        return self.parts["scales" if "scales" in self.parts else "weight_scale"].grain[COLUMNS]

    def block(self, dim: int) -> int:
        """Entries that share a word or a scale along `dim` can only move together."""
        return math.lcm(*(part.grain[dim] or 1 for part in self.parts.values()))

    def renamed(self, **names: str) -> "Format":
        return replace(self, parts={names.get(name, name): p for name, p in self.parts.items()})


BIAS = Part(_FLOAT, (1, WHOLE))
PLAIN = tuple(Format(name, {"weight": Part((dtype,))}) for dtype, name in FLOATS.items())
_GLOBAL_SCALE = Part(_FLOAT, (WHOLE, WHOLE))
_NIBBLES = Part(("U8",), (1, 2))
# Some kernels rescale a row to its largest exponent, which a dummy column must not raise.
EXPONENTS = Part(("U8",), (1, 32), _E8M0_ONE, column_fill=_E8M0_SMALLEST)

# The blocks are 32 wide, and the kernels take two at a time.
MXFP4 = Format("MXFP4", {"weight": _NIBBLES, "weight_scale": EXPONENTS}, (1, 64), (1, 32))
MXFP4_BLOCKS = replace(
    MXFP4, parts={"blocks": Part(("U8",), (1, 32), tail=(16,)), "scales": EXPONENTS}
)
NVFP4 = Format(
    "NVFP4",
    {
        "weight": _NIBBLES,
        "weight_scale": Part(("F8_E4M3",), (1, 16), _E4M3_ONE),
        "weight_scale_2": _GLOBAL_SCALE,
    },
    (1, 16),
    (1, 16),
)


def scaled_bytes(kind: str, grain: Grain) -> Format:
    """FP8 or INT8, with a float scale for each `grain`."""
    per = {(WHOLE, WHOLE): "tensor", (1, WHOLE): "row"}.get(grain, "{}x{} block".format(*grain))
    weight = Part(({"FP8": "F8_E4M3", "INT8": "I8"}[kind],))
    parts = {"weight": weight, "weight_scale": Part(_FLOAT, grain, 1.0)}
    return Format(f"{kind} per {per}", parts, (grain[ROWS] or 1, grain[COLUMNS] or 1))


def awq(bits: int, group: int) -> Format:
    """A word holds several outputs. Their order in it is its own affair: words move whole."""
    pack, zero = _WORD_BITS // bits, _word(bits)
    parts = {
        "qweight": Part(("I32",), (pack, 1), zero, transposed=True),
        "qzeros": Part(("I32",), (pack, group), zero, transposed=True),
        "scales": Part(_FLOAT, (1, group), _SMALL_SCALE, transposed=True),
    }
    name = _integers("AWQ", bits, group)
    return Format(name, parts, (pack, _marlin_columns(group)), (pack, group))


def gptq(bits: int, group: int, symmetric: bool, act_order: bool, version: int) -> Format:
    """Kernels for symmetric weights read no zero points, so dummies use the middle code too."""
    pack = _WORD_BITS // bits
    zeros = _word(bits, less=1 if version == 1 else 0)  # the first version stores one less
    parts = {
        "qweight": Part(("I32",), (1, pack), _word(bits), transposed=True),
        "qzeros": Part(("I32",), (pack, group), zeros, transposed=True),
        "scales": Part(_FLOAT, (1, group), _SMALL_SCALE, transposed=True),
        "g_idx": Part(("I32",), (WHOLE, 1), content=Content.GROUP_INDEX, optional=True),
        "bias": replace(BIAS, optional=True),  # AutoGPTQ saves zeros where the model has none
    }
    return Format(
        _integers("GPTQ", bits, group),
        parts,
        (pack, _marlin_columns(group)),
        (pack, pack if symmetric else group),
        act_order=act_order and group != WHOLE,
        beyond_marlin=not symmetric or bits == 2,
    )


def packed_integers(bits: int, group: int, symmetric: bool, act_order: bool) -> Format:
    """compressed-tensors adds the middle code to weights and zero points alike."""
    pack, zero = _WORD_BITS // bits, _word(bits)
    parts = {
        "weight_packed": Part(("I32",), (1, pack), zero),
        "weight_scale": Part(_FLOAT, (1, group), _SMALL_SCALE),
        "weight_shape": Part(("I64", "I32"), content=Content.SHAPE),
        "weight_g_idx": Part(("I32",), (WHOLE, 1), content=Content.GROUP_INDEX, optional=True),
    }
    if not symmetric:
        parts["weight_zero_point"] = Part(("I32",), (pack, group), zero)
    rows = 1 if symmetric else pack
    return Format(
        _integers("compressed-tensors", bits, group),
        parts,
        (rows, _marlin_columns(group)),
        (rows, pack if symmetric else group),
        act_order=act_order,
    )


def _marlin_columns(group: int) -> int:
    """Whole groups, and whole tiles of the kernel that engines use for packed integers."""
    return math.lcm(group or 1, 64)


def _integers(method: str, bits: int, group: int) -> str:
    return f"{method} INT{bits} " + (f"in groups of {group}" if group else "per row")


def _word(bits: int, less: int = 0) -> int:
    """A word full of the middle code."""
    return sum(((1 << bits - 1) - less) << shift for shift in range(0, _WORD_BITS, bits))
