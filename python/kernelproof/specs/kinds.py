"""Kinds of case that apply to most ops."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32, Array, DType
from kernelproof.specs.case import FULL, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.spec import Spec

GRID_LIMIT = 65_536  # the first count that a grid's y or z dimension cannot hold
BIAS_ROWS = 320  # the test of bias needs 256 rows that each have an element to count
LARGE_BYTES = 16 << 20
_POOL, _RUN, _LEAST_POOLED = 1 << 19, 61, 1 << 13  # a run is prime, so it keeps no step with rows


def edges(most: int, least: int = 1) -> list[int]:
    """Sizes where kernels change their vector width, block size or algorithm.

    Each power of two, its neighbours, the next multiple of 8, and a size halfway to the next.
    """
    powers = [1 << exponent for exponent in range(most.bit_length())]
    sizes = {size for p in powers for size in (p - 1, p, p + 1, p + 8, p + p // 2)}
    return sorted(size for size in sizes if least <= size <= most + 8)


def between_edges(most: int) -> list[int]:
    """Sizes that `edges` leaves out: the quarters of each octave, and every remainder of 8."""
    quarters = [quarter << shift for shift in range(4, most.bit_length()) for quarter in (5, 7)]
    ragged = [54, 100, 202, 300, 555, 709, 1004, 1158, 1403, 2306, 2880, 3333, 4500, 5508]
    return sorted(size for size in (*quarters, *ragged) if size <= most)


def counts(most: int = 1024) -> Iterator[tuple[int, DType]]:
    """Numbers of rows or tokens, with the dtypes in turn."""
    return zip([*edges(most, 2), 2 * most + 1, 4 * most + 3], itertools.cycle(FLOATS))


def any_dtype() -> Iterator[DType]:
    """For cases that run in one dtype each, taken in turn."""
    return itertools.cycle((FP16, BF16, FP16, BF16, FP32))


def half_dtypes() -> Iterator[DType]:
    """For edges of the tensor-core kernels, which fp32 does not take."""
    return itertools.cycle((BF16, FP16))


def model_runs() -> Iterator[tuple[str, int, DType, tuple[str, ...]]]:
    """The label, token count, dtype and suites at which a real model's shapes are run."""
    for dtype in FLOATS:
        yield "decode", 1, dtype, QUICK
        yield "batch", 19, dtype, QUICK if dtype == BF16 else FULL
        yield "prefill", 512, dtype, FULL


def model_row_cases(spec: Spec, name: str, widths: Sequence[int], **params: Any) -> Iterator[Case]:
    """The first width is the model's main one."""
    for width in dict.fromkeys(widths):
        label = name if width == widths[0] else f"{name}-{width}"
        for run, tokens, dtype, suites in model_runs():
            yield spec.case(
                f"{label}-{run}", dtype, (tokens, width), "model", suites=suites, **params
            )


def layout_cases(
    spec: Spec, shape: tuple[int, ...], written: Sequence[str], read: Sequence[str], **params: Any
) -> Iterator[Case]:
    """Each of the named arguments in each layout while the others stay plain, then all at once."""
    layouts = ["padded", "ragged", "shifted", "backwards", "far"] + ["permuted"] * (len(shape) > 2)
    for name in (*written, *read):
        for layout in layouts + ["broadcast"] * (name in read):
            tags = ["offsets" if layout == "far" else "strides"]
            tags += [HARDENING] * (layout != "padded")
            for dtype in (FP16,) if layout == "far" else FLOATS:
                yield spec.case(
                    f"{name}-{layout}", dtype, shape, *tags, layouts={name: layout}, **params
                )
        yield spec.case(
            f"{name}-transposed",
            FP32,
            shape,
            *("strides", HARDENING),
            layouts={name: "transposed"},
            refusal=ValueError,
            **params,
        )
    for layout in ("ragged", "shifted"):
        together = dict.fromkeys((*written, *read), layout)
        for dtype in FLOATS:
            yield spec.case(
                f"all-{layout}", dtype, shape, "alignment", HARDENING, layouts=together, **params
            )


@cache
def _normal_pool(dtype: DType | None) -> Array:
    pool = np.random.default_rng(0).standard_normal(_POOL + _RUN, np.float32)
    return np.lib.stride_tricks.sliding_window_view(dtype.encode(pool) if dtype else pool, _RUN)


def normal(rng: np.random.Generator, shape: tuple[int, ...], bits_of: DType | None = None) -> Array:
    """fp32, or a dtype's bits. A large array is copied together from runs of one pool."""
    count = math.prod(shape)
    if count < _LEAST_POOLED:
        values = rng.standard_normal(shape, np.float32)
        return bits_of.encode(values) if bits_of else values
    runs = _normal_pool(bits_of)[rng.integers(_POOL, size=-(-count // _RUN), dtype=np.int32)]
    return np.asarray(runs.reshape(-1)[:count].reshape(shape))


def scaled_rows(rng: np.random.Generator, shape: tuple[int, ...], octaves: float = 2) -> Array:
    """Normal data, each row scaled on its own, so that rows round independently."""
    scales = np.exp2(rng.uniform(-octaves, octaves, (*shape[:-1], 1))).astype(np.float32)
    rows: Array = normal(rng, shape) * scales
    return rows


def across_range(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Normal data whose rows run from tiny to huge, though their squares still add up in fp32."""
    least, most = (-22, 12) if dtype == FP16 else (-50, 50)
    exponents = np.linspace(least, most, math.prod(shape[:-1])).reshape(*shape[:-1], 1)
    rows: Array = normal(rng, shape) * np.exp2(exponents)
    return rows


def halfway_terms(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
    """Numbers of one binade. Any sum of their halves is exact in fp32, and often a tie."""
    return dtype.round(rng.uniform(1, 2, shape) * rng.choice([-1, 1], (*shape[:-1], 1)))


def factors(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Multipliers of either sign that are neither 1 nor small, so that each one matters."""
    offsets = rng.uniform(-1.5, 1.5, shape)
    return np.asarray(offsets + np.copysign(0.5, offsets))


def contents(case: Case, rng: np.random.Generator, shape: tuple[int, ...], role: Role) -> Operand:
    """For an op that moves bits: ordinary numbers, any finite ones, or NaN payloads too."""
    dtype, data = case.dtype, case.params.get("data")
    if dtype in FLOATS and data not in ("range", "any-bits"):
        return Operand(dtype, dtype.encode(rng.random(shape, np.float32) * 8 - 4), role)
    bits = rng.integers(0, 256**dtype.itemsize, shape, dtype.raw)
    if data == "range" and dtype.is_float:
        bits[~np.isfinite(dtype.decode(bits))] = dtype.encode(-0.0)
    return Operand(dtype, bits, role)


def as_rows(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def plant_non_finite(rng: np.random.Generator, array: Array) -> None:
    """Puts a NaN or an infinity in every other row, so that each has clean neighbours."""
    rows = as_rows(array)
    for number, row in enumerate(rows[1::2]):
        column = (0, -1, rng.integers(len(row)))[number // 3 % 3]
        row[column] = (np.nan, np.inf, -np.inf)[number % 3]


def row_cases(spec: Spec, widths: Sequence[int], **params: Any) -> Iterator[Case]:
    """What every op that works row by row is put through. A shape is [rows..., width]."""
    for dtype in FLOATS:
        yield spec.case("plain", dtype, (7, 769), "tails", SETTINGS, **params)
        yield spec.case("bias", dtype, (BIAS_ROWS, 136), "bias", data="plain", **params)
        yield spec.case(
            "non-finite", dtype, (19, 72), "nan", HARDENING, data="non-finite", **params
        )
        yield spec.case("range", dtype, (24, 72), "range", data="range", **params)
    for dtype in (FP16, BF16):  # every element is in a vector's tail
        yield spec.case("bias-in-tails", dtype, (1024, 7), "bias", data="plain", **params)
    for width, dtype in itertools.product(widths, FLOATS):
        yield spec.case(
            f"width-{width}", dtype, (6 if width < 256 else 4, width), "edges", **params
        )
    for width, dtype in zip(between_edges(max(widths, default=0)), itertools.cycle(FLOATS)):
        if width not in widths:
            yield spec.case(f"width-{width}", dtype, (4, width), "edges", **params)
    for rows, dtype in counts():
        yield spec.case(f"rows-{rows}", dtype, (rows, 40 if rows < 300 else 24), "edges", **params)
    for dtype, shape in ((FP16, (67, 1096)), (BF16, (33, 4104))):
        yield spec.case("tall-and-wide", dtype, shape, "edges", **params)
    yield spec.case("no-rows", BF16, (0, 7168), "empty", **params)
    yield spec.case("no-columns", FP16, (3, 0), "empty", HARDENING, **params)
    yield spec.case("many-rows", FP16, (GRID_LIMIT + 1, 8), "grid", data="plain", **params)
    for dtype in FLOATS:  # an output too large for any cache is stored another way
        shape = (LARGE_BYTES // 4096 // dtype.itemsize + 1, 4096)
        yield spec.case("large", dtype, shape, "large", suites=FULL, data="plain", **params)


def bias_scale_of_sums(values: Array) -> Array:
    """For results whose errors go with their row's size, and not with their own."""
    scale: Array = np.maximum(np.abs(values), np.sqrt(np.square(values).mean(-1, keepdims=True)))
    return scale
