"""The cases of `attention` alone: lengths, head sizes and layouts."""

import itertools
from collections.abc import Iterator

from kernelproof.dtypes import BF16, FP16, FP32
from kernelproof.specs.attention.cases.shared import OTHER_SIZES, TUNED_SIZES, head_sizes, in_turn
from kernelproof.specs.case import FULL, HARDENING, QUICK, Case
from kernelproof.specs.kinds import GRID_LIMIT
from kernelproof.specs.spec import Spec


def _around(*edges: int) -> list[int]:
    return [edge + step for edge in edges for step in (-1, 0, 1)]


def _lengths(spec: Spec) -> Iterator[Case]:
    # These use no option, and so suit every kernel and test program.
    for keys, queries in zip((1, 7, *_around(16, 32, 64, 128, 256)), itertools.cycle((1, 2, 4, 8))):
        yield spec.case(f"keys-{keys}", FP16, (1, queries, 2, 64), "edges", "decode", keys=keys)
    for keys in (*_around(512, 1024), 1500, 2049, 3000, 4097, 8193):
        shape, suites = (1, 1, 2 if keys < 2000 else 1, 64), QUICK if keys < 5000 else FULL
        yield spec.case(f"keys-{keys}", FP16, shape, "splits", "decode", keys=keys, suites=suites)
    for data, dtype in (("offset", FP16), ("rising", FP16), ("far", FP16), ("sharp", FP16)):
        yield spec.case(f"{data}-unmasked", dtype, (1, 8, 4, 128), "numerics", keys=140, data=data)
    yield spec.case("keys-16385", FP16, (1, 1, 4, 64), "splits", "decode", keys=16_385, group=4)

    dtypes = in_turn(BF16, FP16)
    for queries in (3, 5, 6, 7, 9, *_around(16, 32, 64, 128), 193, 257):
        shape = (1, queries, 1 + (queries < 100), 128 if queries % 2 and queries < 100 else 64)
        yield spec.case(
            f"queries-{queries}", next(dtypes), shape, "edges", keys=queries, mask="causal"
        )
    for keys in (1, 15, 31, 33, 63, 64, 65, 127, 128, 129, 257):
        yield spec.case(f"prefill-keys-{keys}", next(dtypes), (1, 20, 1, 64), "edges", keys=keys)
    for label, queries, lengths in (
        ("decode", 1, (1, 2, 8, 9, 16, 17, 31, 48, 63, 64, 65, 96, 127, 129)),
        ("speculative", 4, (70, 3, 4, 5, 33, 64, 65, 66, 67)),
        ("splits", 1, (1300, 255, 256, 257, 513, 1024)),
    ):
        yield spec.case(
            *(f"ragged-{label}", next(dtypes), (len(lengths), queries, 4, 64), "ragged", "nan"),
            keys=max(lengths),
            kv_lens=lengths,
            group=4,
            mask="causal",
            lse=True,
        )
    for mask in ("none", "causal_top_left"):
        yield spec.case(
            *(f"ragged-{mask}", next(dtypes), (3, 20, 2, 64), "ragged", "nan"),
            keys=70,
            kv_lens=(13, 70, 33),
            mask=mask,
            window=9 * (mask == "none"),
        )
    yield spec.case("chunk-of-splits", BF16, (1, 20, 2, 64), "splits", keys=1100, group=2, lse=True)
    yield spec.case("many-heads", FP16, (1, 1, GRID_LIMIT + 8, 8), "grid", keys=2, group=8193)


def _layouts(spec: Spec) -> Iterator[Case]:
    dtypes = in_turn()
    for storage, queries in itertools.product(("head-major", "transposed-v", "fused"), (1, 4, 40)):
        keys = queries if storage == "fused" else 77 if queries == 4 else 136
        yield spec.case(
            *(f"{storage}-q{queries}", next(dtypes), (2, queries, 4, 64), "strides"),
            keys=keys,
            group=2,
            storage=storage,
            mask="causal",
            lse=queries == 4,
        )
    for size, dtype in ((128, BF16), (256, BF16), (40, FP32)):
        yield spec.case(
            *(f"transposed-v-{size}", dtype, (2, 1, 4, size), "strides", "nan"),
            keys=72,
            kv_lens=(72, 13),
            group=4,
            storage="transposed-v",
            sink="sequences",
        )

    queries_in_turn = itertools.cycle((2, 18))
    layouts = ("padded", "ragged", "shifted", "backwards", "far", "permuted", "broadcast")
    for name, layout in itertools.product(("out", "q", "k", "v"), layouts):
        if (name, layout) != ("out", "broadcast"):
            yield spec.case(
                *(f"{name}-{layout}", next(dtypes), (2, next(queries_in_turn), 2, 64)),
                "offsets" if layout == "far" else "strides",
                *[HARDENING] * (layout not in ("padded", "permuted")),
                layouts={name: layout},
                keys=19,
                group=1,
            )
    for layout, queries in itertools.product(("ragged", "shifted"), (1, 18)):
        yield spec.case(
            *(
                f"all-{layout}-q{queries}",
                next(dtypes),
                (2, queries, 4, 128),
                "alignment",
                HARDENING,
            ),
            layouts=dict.fromkeys(("out", "q", "k", "v", "lse", "sink"), layout),
            keys=35,
            group=2,
            sink="sequences",
            lse=True,
        )
    for name in ("out", "q", "k", "v"):
        yield spec.case(
            *(f"{name}-transposed", FP32, (1, 2, 2, 16), "strides", HARDENING),
            layouts={name: "transposed"},
            refusal=ValueError,
            keys=5,
        )


def _indices(spec: Spec) -> Iterator[Case]:
    shape, options = (2, 2, 2, 64), {"keys": 30, "kv_lens": (30, 11)}
    yield spec.case("int64-kv-lens", BF16, shape, "forms", HARDENING, int64=True, **options)
    for label, length in (("too-long", 31), ("negative", -1)):
        yield spec.case(
            *(f"kv-len-{label}", FP16, shape, "indices", HARDENING),
            refusal=IndexError,
            bad_index=("kv_lens", length),
            **options,
        )


def cases(spec: Spec) -> Iterator[Case]:
    yield from _lengths(spec)
    yield from head_sizes(spec, TUNED_SIZES, every_dtype=True)
    yield from head_sizes(spec, OTHER_SIZES, every_dtype=False)
    yield from _layouts(spec)
    yield from _indices(spec)
