"""Sizes on each side of where a kernel may change its tile, split or algorithm."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

from kernelproof.numerics.formats import BF16, FLOATS, FP16
from kernelproof.specs.case import FULL, QUICK, SETTINGS, Case
from kernelproof.specs.kinds import GRID_LIMIT, any_dtype, half_dtypes
from kernelproof.specs.spec import Spec

# Head sizes of q and of v that have kernels of their own on a GPU, then some that do not.
TUNED_SIZES = ((64, 64), (128, 128), (192, 128), (192, 192), (256, 256), (512, 512), (576, 512))
OTHER_SIZES = (
    *((136, 136), (24, 40), (112, 56), (64, 128), (568, 576)),
    *((size, size) for size in (8, 16, 32, 48, 72, 80, 96, 160, 224, 264, 384)),
)


def _around(*edges: int) -> list[int]:
    return [edge + step for edge in edges for step in (1, 0, -1)]


def key_counts(spec: Spec) -> Iterator[Case]:
    """Most use no option, and so suit every kernel and test program."""
    short = (*_around(128, 256, 64, 32, 16), 1, 7, 200, 300, 384)
    long = (4097, *_around(512, 1024), 777, 1500, 2049, 3000, 4096, 8193)
    queries = itertools.cycle((1, 2, 4, 8))
    yield spec.case("keys-16385", FP16, (1, 1, 16, 64), "splits", "decode", keys=16_385, group=16)
    for few, many in itertools.zip_longest(short, long):
        tags = ["edges", "decode", *[SETTINGS] * (few == 33)]
        yield spec.case(f"keys-{few}", FP16, (1, next(queries), 2, 64), *tags, keys=few)
        if many:
            shape, suites = (1, 2, 1, 64), QUICK if many < 4096 or many == 4097 else FULL
            tags = ["splits", "decode", *[SETTINGS] * (many == 1025)]
            yield spec.case(f"keys-{many}", FP16, shape, *tags, keys=many, suites=suites)
    for keys, dtype in zip(
        (1, 15, 31, 33, 63, 64, 65, 127, 128, 129, 257), half_dtypes(), strict=False
    ):
        yield spec.case(f"prefill-keys-{keys}", dtype, (1, 20, 1, 64), "edges", keys=keys)
    for keys in (4500, 6100, 7300, 10_000, 33_000):  # small heads keep these cheap
        yield spec.case(f"keys-{keys}", FP16, (1, 2, 1, 16), "splits", "decode", keys=keys)
    causal = partial(spec.case, keys=2500, mask="causal")
    yield causal("causal-splits", FP16, (1, 4, 1, 64), "splits", "masks", "decode")
    yield spec.case("prefill-splits", BF16, (1, 20, 2, 64), "splits", keys=1100, group=2, lse=True)


def query_counts(spec: Spec) -> Iterator[Case]:
    counts = (*_around(128, 64, 32, 16), 3, 5, 6, 7, 9, 12, 25, 49, 100, 193, 257)
    for queries, dtype in zip(counts, half_dtypes(), strict=False):
        shape = (1, queries, 1 + (queries < 100), 128 if queries % 2 and queries < 50 else 64)
        yield spec.case(f"queries-{queries}", dtype, shape, "edges", keys=queries, mask="causal")
    yield spec.case("queries-520", FP16, (1, 520, 1, 16), "edges", keys=520, mask="causal")
    yield spec.case("queries-4100", BF16, (1, 4100, 1, 16), "edges", keys=9)


def ragged(spec: Spec) -> Iterator[Case]:
    dtypes = half_dtypes()
    for label, queries, lengths, mask, window in (
        ("decode", 1, (1, 2, 8, 9, 16, 17, 31, 48, 63, 64, 65, 96, 127, 129), "none", 0),
        ("speculative", 4, (70, 3, 4, 5, 33, 64, 65, 66, 67), "causal", 0),
        ("splits", 1, (1100, 255, 257, 512), "causal", 0),
        ("window", 20, (13, 70, 33), "none", 9),
        ("top-left", 20, (13, 70, 33), "causal_top_left", 0),
    ):
        shape = (len(lengths), queries, 2 if queries > 4 else 4, 64)
        case = partial(spec.case, keys=max(lengths), kv_lens=lengths, group=shape[2], mask=mask)
        yield case(f"ragged-{label}", next(dtypes), shape, "ragged", "nan", window=window)
    yield spec.case("batch-of-70", FP16, (70, 1, 1, 16), "ragged", keys=9, kv_lens=(9, 3, 4, 7))


def groups(spec: Spec, sizes: Sequence[int]) -> Iterator[Case]:
    dtypes = any_dtype()
    for group, queries in zip(sizes, itertools.cycle((5, 3, 9, 2)), strict=False):
        case, heads = partial(spec.case, group=group, mask="causal"), 2 * group
        yield case(f"group-{group}-q1", next(dtypes), (1, 1, heads, 64), "groups", keys=70)
        label, shape = f"group-{group}-q{queries}", (1, queries, heads, 64)
        yield case(label, next(dtypes), shape, "groups", "sink", keys=35, sink="heads")


def head_sizes(spec: Spec, sizes: Sequence[tuple[int, int]], every_dtype: bool) -> Iterator[Case]:
    """The dtypes that the quick suite leaves out are in the full one."""
    dtypes, halves = any_dtype(), itertools.cycle((FP16, BF16, BF16, FP16))
    for (size, value_size), phase in itertools.product(sizes, ("prefill", "decode")):
        is_tuned = (size, value_size) in TUNED_SIZES
        if phase == "decode":
            shape, keys = (1, 1, 4, size), 131 if is_tuned else 67
        else:
            shape, keys = ((1, 35, 2, size), 67) if is_tuned else ((1, 18, 1, size), 35)
        label = f"head-size-{size}" + f"-{value_size}" * (value_size != size) + f"-{phase}"
        case = partial(spec.case, keys=keys, value_size=value_size, group=shape[2], mask="causal")
        quick = (FP16, BF16) if every_dtype else (next(halves if is_tuned else dtypes),)
        for dtype in sorted(FLOATS, key=lambda dtype: dtype not in quick):
            suites = QUICK if dtype in quick else FULL
            yield case(label, dtype, shape, "head-sizes", phase, suites=suites)


def grid_limits(spec: Spec, heads: bool = True) -> Iterator[Case]:
    if heads:
        yield spec.case("many-heads", FP16, (1, 1, GRID_LIMIT + 8, 8), "grid", keys=2, group=8193)
    yield spec.case("many-sequences", FP16, (GRID_LIMIT + 1, 1, 1, 8), "grid", keys=2, suites=FULL)
