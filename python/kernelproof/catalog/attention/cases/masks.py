"""Masks, windows, prefixes and sinks."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from kernelproof.catalog.attention.masks import MASKS
from kernelproof.numerics.formats import BF16, FLOATS
from kernelproof.specs.case import FULL, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.kinds import any_dtype
from kernelproof.specs.spec import Spec


def all_options(spec: Spec, **more: Any) -> Iterator[Case]:
    case = partial(spec.case, group=2, scale=0.17, lse=True, mask="causal", **more)
    prefill = partial(case, keys=75, kv_lens=(75, 19, 50), window=20, prefix=3, sink="heads")
    decode = partial(case, keys=1100, kv_lens=(1100, 1, 70), sink="sequences")
    for dtype in FLOATS:
        yield prefill("all-options-prefill", dtype, (3, 21, 4, 64), "prefill", "masks", "sink")
    for dtype in FLOATS:
        tags = ["decode", "splits", "sink", *[SETTINGS] * (dtype == BF16)]
        yield decode("all-options-decode", dtype, (3, 2, 4, 64), *tags)


def combinations(spec: Spec, limits: Sequence[tuple[int, int]]) -> Iterator[Case]:
    """Each mask with each window and prefix, on few queries, many, and more than there are keys."""
    dtypes = any_dtype()
    phases = (("chunk", 70, 141, 1), ("more-queries", 75, 33, 1), ("decode", 4, 150, 2))
    for (window, prefix), (phase, queries, keys, group) in itertools.product(limits, phases):
        case = partial(spec.case, keys=keys, group=group, window=window, prefix=prefix)
        for mask in MASKS if window or not prefix else MASKS[1:]:
            label = f"{mask}-window{window}-prefix{prefix}-{phase}"
            yield case(label, next(dtypes), (1, queries, 2, 64), "masks", mask=mask, lse=window > 0)


def windows(spec: Spec) -> Iterator[Case]:
    dtypes = any_dtype()
    for label, queries, keys, window, prefix in (
        ("prefix-then-skipped-tiles", 40, 500, 64, 70),
        ("prefix-then-skipped-splits", 1, 2000, 129, 530),
        ("prefix-meets-window", 3, 100, 60, 39),
        ("prefix-past-the-end", 18, 30, 4, 2**31 - 1),
        ("window-1", 19, 40, 1, 0),
        ("window-of-all-but-one", 1, 65, 64, 0),
        ("window-past-the-start", 3, 50, 2**31 - 1, 0),
        ("window-skips-tiles", 130, 400, 65, 0),
        ("window-skips-splits", 2, 2000, 600, 0),
    ):
        heads = 1 if queries > 20 else 2
        shape = (1, queries, heads, 64)
        case = partial(
            spec.case, keys=keys, group=heads, window=window, prefix=prefix, mask="causal"
        )
        yield case(label, next(dtypes), shape, "masks", lse=queries < 4)
        if keys > 100:  # an engine may have reused what lies before the window
            tags = ["nan", *[HARDENING] * (spec.op == "attention")]
            yield case(
                f"{label}-evicted",
                BF16,
                shape,
                *tags,
                evicted=True,
                suites=QUICK if queries < 3 else FULL,
            )


def nothing_visible(spec: Spec) -> Iterator[Case]:
    dtypes, case = any_dtype(), partial(spec.case, group=2, mask="causal", lse=True)
    for sink in ("", "heads"):
        for name, shape, keys, kv_lens in (
            ("empty-prefill", (2, 70, 2, 64), 20, (0, 2)),
            ("empty-splits", (3, 1, 2, 64), 1100, (0, 3, 0)),
            ("no-keys", (2, 2, 4, 64), 0, ()),
            ("two-queries-one-key", (1, 2, 4, 64), 1, ()),
        ):
            label = f"{name}-sink" if sink else name
            yield case(label, next(dtypes), shape, "empty", keys=keys, kv_lens=kv_lens, sink=sink)
    yield spec.case("sees-nothing", BF16, (1, 3, 2, 64), "empty", keys=1, mask="causal")
    yield spec.case("no-sequences", BF16, (0, 1, 8, 128), "empty", keys=5)
    yield case("no-queries", BF16, (2, 0, 8, 128), "empty", keys=5)
