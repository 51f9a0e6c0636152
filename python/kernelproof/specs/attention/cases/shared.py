"""Cases that both ops have. A shape is [batch, queries, heads, head size]."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from kernelproof.dtypes import BF16, FLOATS, FP16, FP32, DType
from kernelproof.specs.attention.masks import MASKS
from kernelproof.specs.case import FULL, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.models import MODELS
from kernelproof.specs.spec import Spec

# Head sizes of q and of v that have kernels of their own on a GPU, then some that do not.
TUNED_SIZES = ((64, 64), (128, 128), (192, 128), (192, 192), (256, 256), (512, 512), (576, 512))
OTHER_SIZES = ((8, 8), (24, 40), (32, 32), (72, 72), (80, 80), (96, 96), (112, 56), (136, 136))
OTHER_SIZES += ((160, 160), (64, 128), (264, 264), (568, 576))


def in_turn(*dtypes: DType) -> Iterator[DType]:
    return itertools.cycle(dtypes or (FP16, BF16, FP16, BF16, FP32))


def all_options(spec: Spec, **more: Any) -> Iterator[Case]:
    options: dict[str, Any] = {"group": 2, "scale": 0.17, "lse": True, "mask": "causal", **more}
    for dtype in FLOATS:
        yield spec.case(
            *("all-options-prefill", dtype, (3, 21, 4, 64), "prefill", "masks", "sink"),
            keys=75,
            kv_lens=(75, 19, 50),
            window=20,
            prefix=3,
            sink="heads",
            **options,
        )
        yield spec.case(
            *("all-options-decode", dtype, (3, 2, 4, 64), "decode", "splits", "sink", SETTINGS),
            keys=1100,
            kv_lens=(1100, 1, 70),
            sink="sequences",
            **options,
        )


def data_kinds(spec: Spec, every_dtype: bool = True) -> Iterator[Case]:
    turns = in_turn(FP16, BF16, BF16, FP16)
    for data in ("offset", "far", "rising", "sharp", "dominant", "wide-range", "level"):
        for phase, shape, keys in (
            ("decode", (1, 2, 4, 64), 1200),
            ("prefill", (1, 66, 2, 64), 200),
        ):
            for dtype in FLOATS if every_dtype else (next(turns),):
                yield spec.case(
                    *(f"{data}-{phase}", dtype, shape, phase, "numerics"),
                    keys=keys,
                    group=shape[2],
                    data=data,
                    scale=0.11,
                    mask="causal",
                    lse=dtype != BF16 and data != "offset",
                    suites=FULL if dtype == FP32 and phase == "prefill" else QUICK,
                )
    for dtype in (FP16, BF16):
        for data in ("normal", "offset"):
            label = f"bias-{data}"
            yield spec.case(label, dtype, (1, 80, 4, 64), "bias", keys=96, group=2, data=data)
        yield spec.case(
            "bias-decode", dtype, (9, 1, 32, 64), "bias", keys=40, group=8, data="offset"
        )
        yield spec.case(
            "sharp-rows", dtype, (1, 48, 4, 128), "numerics", keys=48, group=4, data="sharp"
        )
    yield spec.case(
        "abyss", FP32, (1, 8, 4, 8), "numerics", keys=12, mask="causal", data="abyss", lse=True
    )
    for dtype, queries in zip(FLOATS, (1, 20, 3), strict=True):
        yield spec.case(
            *("non-finite", dtype, (2, queries, 20, 64), "nan", HARDENING),
            keys=37,
            group=2,
            mask="causal",
            data="non-finite",
            lse=True,
        )
    for label, scale, dtype in (("negative", -0.2, FP16), ("zero", 0.0, BF16), ("one", 1.0, FP16)):
        for queries in (2, 20):
            yield spec.case(
                *(f"scale-{label}-q{queries}", dtype, (1, queries, 2, 64), "scale"),
                *[HARDENING] * (scale <= 0),
                keys=45,
                scale=scale,
                mask="causal",
                data="far" if scale else "normal",
            )


def masks(
    spec: Spec, limits: Sequence[tuple[int, int]] = ((0, 0), (32, 0), (0, 37), (23, 5))
) -> Iterator[Case]:
    dtypes = in_turn()
    shapes = {"decode": (4, 150), "chunk": (70, 141), "more-queries": (75, 33)}
    for mask, (window, prefix), phase in itertools.product(MASKS, limits, shapes):
        if (mask, window) == ("none", 0) and prefix:
            continue
        queries, keys = shapes[phase]
        yield spec.case(
            *(f"{mask}-window{window}-prefix{prefix}-{phase}", next(dtypes), (1, queries, 2, 64)),
            "masks",
            keys=keys,
            group=1 + (phase == "decode"),
            mask=mask,
            window=window,
            prefix=prefix,
            lse=window > 0,
        )
    for label, queries, keys, window, prefix in (
        ("window-1", 19, 40, 1, 0),
        ("window-of-all-but-one", 1, 65, 64, 0),
        ("window-past-the-start", 3, 50, 2**40, 0),
        ("prefix-past-the-end", 18, 30, 4, 2**40),
        ("window-skips-tiles", 130, 400, 65, 0),
        ("prefix-then-skipped-tiles", 40, 500, 64, 70),
        ("prefix-meets-window", 3, 100, 60, 39),
        ("window-skips-splits", 2, 3000, 600, 0),
        ("prefix-then-skipped-splits", 1, 3000, 129, 530),
    ):
        options = {"keys": keys, "window": window, "prefix": prefix, "mask": "causal", "lse": True}
        heads, tags = 1 if queries > 20 else 2, ["masks", *[HARDENING] * (window + prefix > 2**31)]
        shape = (1, queries, heads, 64)
        yield spec.case(label, next(dtypes), shape, *tags, group=heads, **options)
        if keys > 100:  # an engine may have reused what lies before the window
            yield spec.case(
                *(f"{label}-evicted", BF16, shape, "masks", "nan", HARDENING),
                group=heads,
                evicted=True,
                suites=FULL,
                **options,
            )


def nothing_visible(spec: Spec) -> Iterator[Case]:
    dtypes = in_turn()
    for sink in ("", "heads"):
        for label, shape, keys, kv_lens in (
            ("no-keys", (2, 2, 4, 64), 0, ()),
            ("two-queries-one-key", (1, 2, 4, 64), 1, ()),
            ("empty-splits", (3, 1, 2, 64), 2100, (0, 3, 0)),
            ("empty-prefill", (2, 70, 2, 64), 20, (0, 2)),
        ):
            yield spec.case(
                *(label + "-sink" * bool(sink), next(dtypes), shape, "empty"),
                keys=keys,
                kv_lens=kv_lens,
                group=2,
                mask="causal",
                sink=sink,
                lse=True,
            )
    yield spec.case("no-sequences", BF16, (0, 1, 8, 128), "empty", keys=5)
    yield spec.case("no-queries", FP16, (2, 0, 8, 128), "empty", keys=5, lse=True)


def groups(spec: Spec, sizes: Sequence[int]) -> Iterator[Case]:
    dtypes = in_turn()
    for group, queries in zip(sizes, itertools.cycle((5, 3, 9, 2)), strict=False):
        for count in (1, queries):
            yield spec.case(
                *(f"group-{group}-q{count}", next(dtypes), (1, count, 2 * group, 64), "groups"),
                keys=70 if count == 1 else 35,
                group=group,
                mask="causal",
                sink="heads" if count > 1 else "",
            )


def head_sizes(spec: Spec, sizes: Sequence[tuple[int, int]], every_dtype: bool) -> Iterator[Case]:
    turns = in_turn(BF16, FP16, FP32)
    for size, value_size in sizes:
        label = f"head-size-{size}" + (f"-{value_size}" if value_size != size else "")
        for phase, shape, keys in (("decode", (1, 1, 4), 131), ("prefill", (1, 35, 2), 67)):
            is_tuned = (size, value_size) in TUNED_SIZES
            dtypes = [FP16, BF16] if every_dtype else [next(turns)]
            if is_tuned and dtypes == [FP32]:
                dtypes = [next(turns)]
            if not is_tuned and phase == "prefill":
                shape, keys = (1, 18, 1), 35
            for dtype in FLOATS:
                yield spec.case(
                    *(f"{label}-{phase}", dtype, (*shape, size), "head-sizes", phase),
                    keys=keys,
                    value_size=value_size,
                    group=shape[2],
                    mask="causal",
                    suites=QUICK if dtype in dtypes else FULL,
                )


def deepseek(spec: Spec) -> Iterator[Case]:
    for run, queries, keys, window, prefix, suites in (
        ("short", 1, 90, 32, 11, QUICK),
        ("decode", 1, 4300, 128, 1024, FULL),
        ("speculative", 3, 1500, 128, 512, FULL),
    ):
        yield spec.case(
            *(f"deepseek-v4-{run}", BF16, (1, queries, 128, 512), "model"),
            keys=keys,
            group=128,
            mask="causal",
            window=window,
            prefix=prefix,
            sink="heads",
            lse=True,
            suites=suites,
        )
    for run, heads, keys, suites in (("short", 16, 70, QUICK), ("decode", 128, 2100, FULL)):
        yield spec.case(
            *(f"deepseek-v3-latent-{run}", BF16, (1, 1, heads, 576), "model"),
            keys=keys,
            group=heads,
            value_size=512,
            scale=0.072,
            storage="v-in-k",
            suites=suites,
        )
    yield spec.case(
        *("deepseek-v3-prefill", BF16, (1, 300, 16, 192), "model"),
        keys=300,
        value_size=128,
        mask="causal",
        suites=FULL,
    )


def models(spec: Spec) -> Iterator[Case]:
    for label, heads, kv_heads in (
        ("28-4", 28, 4),
        ("24-4", 24, 4),
        ("64-4", 64, 4),
        ("32-8", 32, 8),
    ):
        shape, group = (1, 1, heads, 128), heads // kv_heads
        yield spec.case(f"heads-{label}", BF16, shape, "groups", "model", keys=33, group=group)
    shapes = {(model.heads, model.kv_heads, model.head_size): model for model in MODELS}
    for ((heads, kv_heads, size), model), dtype in zip(shapes.items(), in_turn(BF16, FP16)):
        for run, batch, queries, keys in (
            ("decode", 1, 1, 16_384),
            ("batch", 5, 1, 1500),
            ("speculative", 2, 4, 4097),
            ("chunked-prefill", 1, 130, 700),
        ):
            yield spec.case(
                *(f"{model.name}-{run}", dtype, (batch, queries, heads, size), "model"),
                keys=keys,
                group=heads // kv_heads,
                mask="causal",
                suites=FULL,
                kv_lens=(keys, 513, 64, 1025, 7) if batch > 1 else (),
            )
    for dtype in FLOATS:
        yield spec.case(
            *("long-prefill", dtype, (1, 2048, 2, 128), "large", "prefill"),
            keys=2048,
            mask="causal",
            lse=True,
            suites=FULL,
        )
        yield spec.case(
            *("long-decode", dtype, (1, 1, 8, 64), "large", "splits"),
            keys=131_075,
            group=8,
            lse=True,
            suites=FULL,
        )
    yield spec.case("many-sequences", FP16, (65_537, 1, 1, 8), "grid", keys=2, suites=FULL)
