"""Few queries on long caches, at the shapes of real models: the stability sweep.

The `production` suite judges these shapes as any other case is judged. The `legacy` suite repeats
the standalone sweep script that came before, with its seeds, its data and its rule.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof.catalog.attention.problem import Problem
from kernelproof.numerics.expected import Bounded, Expected
from kernelproof.numerics.formats import FP16, Array
from kernelproof.specs.case import Case
from kernelproof.specs.operand import Operand, written
from kernelproof.specs.spec import Arguments, Spec

PRODUCTION, LEGACY = "production", "legacy"
LEGACY_TOLERANCE = 0.001

# Heads and head size. Their order, and that of the lengths, gives each legacy case its seed.
_MODELS = {
    "Llama-3.1-8B / Qwen3-8B": (32, 128),
    "Llama-3-70B / Qwen3-32B": (64, 128),
    "Llama-3.1-405B": (128, 128),
    "Qwen3-235B-A22B": (64, 128),
    "DeepSeek-V3 K-side (MLA)": (128, 192),
    "DeepSeek-V3 V-side (MLA)": (128, 128),
    "Mistral / Gemma small": (32, 128),
    "Long-head experiment": (32, 64),
    "ULPs-aligned big head": (16, 256),
}
_SPECULATIVE = (64, 1024, 2048, 4096, 8192, 1023, 3000)
_KEYS_BY_QUERIES = {
    1: (1, 64, 512, 1024, 2048, 4096, 8192, 16384, 1023, 1025, 1500, 3000),
    2: _SPECULATIVE,
    4: _SPECULATIVE,
    8: (64, 1024, 2048, 4096),
}
_MOST_ELEMENTS = 200_000_000  # in q and k together


def _shapes() -> Iterator[tuple[str, tuple[int, ...], int]]:
    for model, (heads, size) in _MODELS.items():
        for queries, lengths in _KEYS_BY_QUERIES.items():
            for keys in lengths:
                if heads * size * (queries + keys) <= _MOST_ELEMENTS:
                    yield f"{model} q{queries} kv{keys}", (1, queries, heads, size), keys


def cases(spec: Spec) -> Iterator[Case]:
    seed = 0
    for label, shape, keys in _shapes():
        params: dict[str, Any] = {"keys": keys, "storage": "head-major"}
        yield spec.case(label, FP16, shape, PRODUCTION, suites=(PRODUCTION,), **params)
        if shape[1] < 8 or shape[3] < 192:
            yield spec.case(
                f"legacy {label}", FP16, shape, LEGACY, suites=(LEGACY,), legacy_seed=seed, **params
            )
            seed += 1


def legacy_inputs(p: Problem) -> Arguments:
    """One stream of numpy's old generator gives q, k and v in turn, a head at a time."""
    stream = np.random.RandomState(p.legacy_seed)
    arguments = {"out": written(FP16, (1, p.queries, p.heads, p.head_size))}
    for name, length in zip("qkv", (p.queries, p.keys, p.keys), strict=True):
        bits = np.empty((1, p.heads, length, p.head_size), np.uint16)
        for head in bits[0]:
            head[...] = FP16.encode(stream.standard_normal(head.shape))
        view = bits.swapaxes(1, 2)
        arguments[name] = Operand(FP16, view, strides=tuple(step // 2 for step in view.strides))
    return arguments


def legacy_expected(arguments: Arguments) -> dict[str, Expected]:
    """A reference in fp32, rounded to fp16, and one tolerance for every element."""
    out = np.empty(arguments["out"].shape)
    for head in range(out.shape[2]):
        q, k, v = (_in_fp32(arguments[name].bits[0, :, head]) for name in "qkv")
        scores = q @ k.T / np.float32(np.sqrt(q.shape[-1]))
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        out[0, :, head] = FP16.round(weights / weights.sum(-1, keepdims=True) @ v)
    return {"out": Bounded(FP16, out, np.full(out.shape, LEGACY_TOLERANCE))}


def _in_fp32(bits: Array) -> Array:
    return bits.view(np.float16).astype(np.float32)
