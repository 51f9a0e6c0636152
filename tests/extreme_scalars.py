"""Scales, sinks and eps at the ends of fp32, with their answers in float64.

`call(op, *arguments, **keywords)` takes each array as (dtype, values), and gives back the values
that all of them hold afterwards.
"""

import itertools

import numpy as np

from kernelproof.numerics.formats import BF16, FP16, FP32, INT32

LARGEST = float(np.finfo(np.float32).max)

# The scale, the size of q's and of k's elements, and the sinks of the four heads.
SETTINGS = [
    (3e38, 1, None),
    (-LARGEST, 1, [0, LARGEST, -LARGEST, -np.inf]),
    (1e35, 64, [1, -1, 1e30, -np.inf]),
    (2.0**124, 2.0**-63, [0, 1, 2, 3]),  # ordinary logits
    (0.125, 1, [LARGEST, -LARGEST, 3e38, 1e30]),
    (2.0**-104, 2.0**51, [0, 1, 2, 3]),  # likewise
    (0.0, 1, [0, 1, 2, 3]),
    (1e-45, 1, None),
]

# Queries, keys and head size: decode in splits, prefill, and a size without matrix instructions.
SHAPES = [(1, 1100, 64), (21, 150, 64), (2, 140, 24)]


def check_attention(call):
    rng = np.random.default_rng(0)
    for dtype, (scale, size, sink), shape in itertools.product(
        (FP32, BF16, FP16), SETTINGS, SHAPES
    ):
        if dtype is FP16 and not 1e-4 < size < 1e4:
            continue
        queries, keys, width = shape

        # Whole numbers, so that every dot product is exact and ties are ties.
        q, k = (size * rng.integers(-2, 3, (n, h, width)) for n, h in ((queries, 4), (keys, 1)))
        v = dtype.round(rng.standard_normal((keys, 1, width)))
        due, due_lse = _attend(q * 1.0, k[:, 0], v[:, 0], float(np.float32(scale)), sink)
        options = {"scale": scale, "mask": "causal", "sink": sink and (FP32, np.array(sink))}
        dense = [(dtype, array[None]) for array in (0 * due, q, k, v)]
        paged = [(dtype, a) for a in (0 * due, q, *(a.reshape(-1, 10, 1, width) for a in (k, v)))]
        paged += [(INT32, np.array(a)) for a in ([range(keys // 10)], [keys], [0, queries])]
        for op, arguments in (("attention", dense), ("paged_attention", paged)):
            lse = FP32, np.zeros(arguments[0][1].shape[:-1])
            out, *_, lse = call(op, *arguments, **options, lse=lse)
            said = f"{op} {dtype.name} {scale} {shape}"
            tolerance = 4 * dtype.unit_roundoff + 1e-5
            np.testing.assert_allclose(
                out.reshape(due.shape), due, tolerance, tolerance, False, said
            )
            np.testing.assert_allclose(lse.reshape(due_lse.shape), due_lse, 1e-6, 1e-5, False, said)


def _attend(q, k, v, scale, sink):
    queries, keys = len(q), len(k)
    hidden = np.arange(keys) > np.arange(keys - queries, keys)[:, None, None]
    logits = np.where(hidden, -np.inf, q @ k.T * scale)
    sinks = np.broadcast_to(np.float32(sink or [-np.inf])[:, None], (queries, 4, 1))
    logits = np.concatenate([logits, sinks], -1)
    top = logits.max(-1, keepdims=True)
    weights = np.exp(logits - top)
    total = weights.sum(-1, keepdims=True)
    with np.errstate(over="ignore"):
        return weights[..., :-1] @ v / total, np.float32(top + np.log(total))[..., 0]


def check_norms(call):
    x, weight = np.array([[0.0] * 8, [3, -4] * 4]), np.full(8, 2.0)
    for dtype, eps in itertools.product((FP32, BF16, FP16), (1e-60, 1e-45, 1e-38, LARGEST)):
        due = dtype.round(x / np.sqrt(np.mean(x**2, -1, keepdims=True) + eps)) * weight
        arrays = [(dtype, values) for values in (0 * x, x, weight)]
        for op in ("rms_norm", "fused_add_rms_norm"):
            out, *_ = call(op, *arrays, eps)
            np.testing.assert_allclose(out, due, 1e-6, 0, False, f"{op} {dtype.name} {eps}")
