"""Inputs that strain the arithmetic. data.py says what each kind holds."""

import itertools
from collections.abc import Iterator
from functools import partial

from kernelproof.numerics.formats import BF16, FLOATS, FP16, FP32
from kernelproof.specs.case import FULL, HARDENING, QUICK, Case
from kernelproof.specs.kinds import half_dtypes
from kernelproof.specs.spec import Spec

_SCALES = {"zero": 0.0, "negative": -0.2, "one": 1.0}


def extremes(spec: Spec) -> Iterator[Case]:
    case = partial(spec.case, mask="causal")
    yield case("abyss", FP32, (1, 8, 4, 8), "numerics", keys=12, data="abyss", lse=True)
    faulty = partial(case, keys=21, group=2, data="non-finite", lse=True)
    dtypes = half_dtypes()
    for (label, scale), dtype in zip(_SCALES.items(), FLOATS, strict=True):
        tags = ["scale", *[HARDENING] * (scale <= 0)]
        scaled = partial(case, keys=45, scale=scale, data="far" if scale else "normal")
        yield faulty("non-finite", dtype, (2, 18 if dtype == BF16 else 2, 20, 64), "nan", HARDENING)
        for queries in (2, 20):
            yield scaled(f"scale-{label}-q{queries}", next(dtypes), (1, queries, 2, 64), *tags)


def scores(spec: Spec, every_dtype: bool) -> Iterator[Case]:
    """The decode cases use no option, and so suit every kernel and test program."""
    turns = itertools.cycle((FP16, BF16, BF16, FP16))
    for data in ("rising", "far", "sharp", "dominant", "wide-range", "level"):
        decode = partial(spec.case, keys=140 if data == "sharp" else 700, data=data)
        prefill = partial(spec.case, keys=200, data=data, group=2, scale=0.11, mask="causal")
        for case, phase, shape in (
            (decode, "decode", (1, 8, 4, 128) if data == "sharp" else (1, 8, 1, 64)),
            (prefill, "prefill", (1, 66, 2, 64)),
        ):
            quick = (
                (FP16, BF16, FP32 if phase == "decode" else None) if every_dtype else (next(turns),)
            )
            for dtype in FLOATS:
                lse = phase == "prefill" and dtype != BF16
                suites = QUICK if dtype in quick else FULL
                yield case(
                    f"{data}-{phase}", dtype, shape, phase, "numerics", lse=lse, suites=suites
                )


def sums(spec: Spec) -> Iterator[Case]:
    """Enough rows for the test of bias, and enough keys for a sum in 16 bits to go astray."""
    offset, stalling = partial(spec.case, data="offset"), partial(spec.case, data="stalling")
    for dtype in (FP16, BF16):
        yield stalling("stalling-decode", dtype, (1, 8, 2, 64), "numerics", keys=1000)
        yield spec.case("bias", dtype, (1, 80, 4, 64), "bias", keys=96, data="normal")
        yield offset("bias-offset", dtype, (1, 80, 4, 64), "bias", keys=96, group=2)
        yield offset("bias-decode", dtype, (9, 1, 32, 64), "bias", keys=40, group=8)
        yield stalling("stalling-prefill", dtype, (1, 33, 1, 64), "numerics", keys=2000)
    for dtype, keys in ((BF16, 8200), (FP16, 2100), (FP32, 600)):
        yield offset("offset-decode", dtype, (1, 8, 1, 64), "numerics", "splits", keys=keys)
