"""Rotary embedding of Llama 3 8B's 32 query heads and 8 key heads."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import DType
from kernelproof.specs import peers
from kernelproof.specs.workload import Call, Goal, Workload, phases, repeating

HEADS, KEY_HEADS, HEAD_SIZE, POSITIONS = 32, 8, 128, 8192


def _torch(positions: Any, query: Any, key: Any, cache: Any) -> list[Any]:
    import torch

    cos, sin = cache[positions, None].float().chunk(2, -1)
    turned = []
    for heads in (query, key):
        x, y = heads.float().chunk(2, -1)
        halves = x * cos - y * sin, y * cos + x * sin
        turned.append(torch.cat([half.to(heads.dtype) for half in halves], -1))
    return turned


def _vllm(positions: Any, query: Any, key: Any, cache: Any) -> Call:
    flat = query.flatten(1), key.flatten(1)
    return peers.vllm_op("rotary_embedding", positions, *flat, HEAD_SIZE, cache, True)


def _flashinfer(positions: Any, query: Any, key: Any, cache: Any) -> Call:
    rotate = peers.flashinfer(query).apply_rope_with_cos_sin_cache_inplace
    return partial(rotate, positions, query.flatten(1), key.flatten(1), HEAD_SIZE, cache.float())


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    for phase in phases(scale):
        shape = (phase.tokens, HEADS, HEAD_SIZE)
        yield phase.workload(
            all_specs()["rotary_embedding"].case(
                phase.name, dtype, shape, key_heads=KEY_HEADS, positions=POSITIONS
            ),
            2 * phase.tokens * (HEADS + KEY_HEADS) * HEAD_SIZE * dtype.itemsize,
            Goal(0.9, 1.2),
            peers.in_torch(_torch, "query", "key") | {"vllm": _vllm, "flashinfer": _flashinfer},
            repeating("positions", "query", "key"),
            decode_seconds=3e-6,
        )
