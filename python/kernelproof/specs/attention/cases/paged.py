"""The cases of `paged_attention` alone: pages, tables and batches of unequal sequences."""

import itertools
from collections.abc import Iterator

from kernelproof.dtypes import BF16, FP16
from kernelproof.specs.attention.cases.shared import OTHER_SIZES, TUNED_SIZES, head_sizes, in_turn
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.spec import Spec


def _pages(spec: Spec) -> Iterator[Case]:
    dtypes = in_turn()
    yield spec.case("stale-slots", FP16, (1, 1, 4, 64), "nan", keys=13, group=2, block_size=4)
    for size in (1, 4, 13, 16, 32, 48, 64, 128, 256):
        keys = max(2 * size + 3, 70)
        lengths = (keys, size, size + 1, 2 * size - 1)
        for phase, shape in (("decode", (4, 1, 4, 64)), ("prefill", (1, 20, 2, 64))):
            yield spec.case(
                *(f"block-size-{size}-{phase}", next(dtypes), shape, "pages", "nan"),
                keys=keys,
                kv_lens=lengths,
                group=2,
                block_size=size,
            )
    for keys, size in ((513, 16), (1025, 13), (4100, 16)):
        yield spec.case(
            *(f"keys-{keys}", FP16, (1, 1, 4, 64), "splits"),
            keys=keys,
            group=4,
            block_size=size,
            lse=True,
        )
    yield spec.case(
        *("shared-blocks", BF16, (3, 1, 4, 64), "pages"),
        keys=70,
        kv_lens=(70, 33, 48),
        group=2,
        shared_blocks=2,
    )


def _batches(spec: Spec) -> Iterator[Case]:
    dtypes = in_turn(BF16, FP16)
    for label, q_lens, kv_lens, group in (
        ("speculative", (4, 1, 8, 2, 3), (70, 16, 8, 129, 33), 4),
        ("prompts", (17, 64, 1, 33), (17, 64, 1, 33), 1),
        ("mixed", (1, 70, 1, 0, 5, 1), (200, 90, 1, 40, 64, 0), 2),
        ("idle-ends", (0, 0, 3, 0), (9, 0, 20, 5), 2),
        ("as-many-tokens-as-sequences", (2, 0, 1), (20, 9, 33), 2),
        ("long-beside-prompt", (1, 40), (1500, 40), 2),
        ("one-each", (1,), (5, 40, 17), 2),
    ):
        shape = (len(kv_lens), max(q_lens), max(group, 2), 64)
        yield spec.case(
            *(f"batch-{label}", next(dtypes), shape, "ragged"),
            keys=max(kv_lens),
            kv_lens=kv_lens,
            q_lens=q_lens,
            group=group,
            lse=group == 2,
            sink="sequences" if label == "mixed" else "",
        )
    yield spec.case(
        *("batch-of-130", FP16, (130, 3, 1, 64), "ragged"),
        keys=9,
        kv_lens=(9, 3, 4, 7, 1),
        q_lens=(1, 3, 0, 2),
        block_size=4,
    )


def _layouts(spec: Spec) -> Iterator[Case]:
    dtypes, queries_in_turn = in_turn(), itertools.cycle((1, 18))
    options = {"keys": 35, "kv_lens": (35, 20), "block_size": 8}
    for storage, queries in itertools.product(("head-major", "fused"), (1, 18)):
        label, shape = f"{storage}-q{queries}", (2, queries, 4, 64)
        yield spec.case(label, next(dtypes), shape, "strides", storage=storage, group=2, **options)
    for name in ("out", "q", "key_cache", "value_cache", "block_table"):
        for layout in ("padded", "ragged", "backwards", *["far"] * name.endswith("cache")):
            yield spec.case(
                *(f"{name}-{layout}", next(dtypes), (2, next(queries_in_turn), 2, 64)),
                "offsets" if layout == "far" else "strides",
                *[HARDENING] * (layout != "padded"),
                layouts={name: layout},
                **options,
            )
    names = ("out", "q", "key_cache", "value_cache", "block_table", "kv_lens", "lse")
    yield spec.case(
        *("all-shifted", BF16, (2, 1, 2, 128), "alignment", HARDENING),
        layouts=dict.fromkeys(names, "shifted"),
        lse=True,
        **options,
    )


def _indices(spec: Spec) -> Iterator[Case]:
    shape = (2, 2, 2, 64)
    options = {"keys": 48, "kv_lens": (48, 11), "group": 2, "lse": True}
    yield spec.case("int64-indices", BF16, shape, "forms", HARDENING, int64=True, **options)
    for label, tail in (("minus-one", -1), ("huge", 2**31 - 1)):
        label = f"table-ends-in-{label}"
        yield spec.case(label, FP16, shape, "indices", HARDENING, table_tail=tail, **options)
    for label, bad_index in (
        ("block-past-the-cache", ("block_table", 5)),
        ("block-negative", ("block_table", -1)),
        ("block-beyond-int32", ("block_table", 2**32)),
        ("kv-len-too-long", ("kv_lens", 49)),
        ("kv-len-negative", ("kv_lens", -1)),
        ("q-start-past-the-tokens", ("q_starts", 9)),
    ):
        yield spec.case(
            *(label, FP16, shape, "indices", HARDENING),
            refusal=IndexError,
            bad_index=bad_index,
            int64=bad_index[1] == 2**32,
            **options,
        )


def cases(spec: Spec) -> Iterator[Case]:
    yield from _pages(spec)
    yield from _batches(spec)
    yield from head_sizes(spec, TUNED_SIZES + OTHER_SIZES[1::4], every_dtype=False)
    yield from _layouts(spec)
    yield from _indices(spec)
