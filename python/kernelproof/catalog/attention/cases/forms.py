"""Soft-capping and FP8 caches, through each kernel that a size may choose."""

import itertools
from collections.abc import Iterator
from typing import Any

from kernelproof.numerics.formats import FLOATS
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Spec

_CALLS: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
    "decode": ((2, 1, 2, 64), {"keys": 600, "kv_lens": (41, 600), "sink": "heads", "lse": True}),
    "groups": ((1, 1, 8, 128), {"keys": 1100, "group": 4, "scale": 0.05}),
    "prefill": ((1, 70, 2, 128), {"keys": 90, "group": 2, "mask": "causal", "window": 40}),
    "odd-heads": ((1, 19, 1, 72), {"keys": 45, "mask": "causal", "value_size": 40}),
    "latent": ((1, 1, 16, 576), {"keys": 70, "group": 16, "value_size": 512, "storage": "v-in-k"}),
}


def capped(spec: Spec) -> Iterator[Case]:
    for (label, (shape, params)), dtype in itertools.product(_CALLS.items(), FLOATS):
        yield spec.case(f"softcap-{label}", dtype, shape, softcap=3.0, **params)
    for dtype in FLOATS:
        shape, params = _CALLS["prefill"]
        yield spec.case("softcap-50", dtype, shape, softcap=50.0, data="sharp", **params)


def fp8_caches(spec: Spec) -> Iterator[Case]:
    for (label, (shape, params)), dtype in itertools.product(_CALLS.items(), FLOATS):
        yield spec.case(f"fp8-{label}", dtype, shape, fp8=True, **params)
