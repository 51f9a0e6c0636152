"""Writes to Llama 3 8B's paged cache, at scattered slots."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import INT64, DType
from kernelproof.specs import peers
from kernelproof.specs.operand import read
from kernelproof.specs.spec import Arguments
from kernelproof.specs.workload import Call, Goal, Peer, Workload, phases, repeating

HEADS, HEAD_SIZE, BLOCK_SIZE = 8, 128, 16


def _write(slots: Any, keys: Any, values: Any, key_slots: Any, value_slots: Any) -> None:
    key_slots.index_copy_(0, slots, keys)
    value_slots.index_copy_(0, slots, values)


def _by_slot(peer: Peer, slots: Any, keys: Any, values: Any, *caches: Any) -> Call:
    return peer(slots, keys, values, *(cache.flatten(0, 1) for cache in caches))


def _enlarge(arguments: Arguments, tiles: int) -> Arguments:
    """Each tile has its own stretch of the caches."""
    capacity = arguments["key_cache"].shape[0] * BLOCK_SIZE
    slots = np.arange(tiles)[:, None] * capacity + arguments["slot_ids"].values
    repeat = repeating("keys", "values", "key_cache", "value_cache")
    return repeat(arguments, tiles) | {"slot_ids": read(INT64, slots.ravel())}


def workloads(dtype: DType, scale: float) -> Iterator[Workload]:
    token_bytes = 4 * HEADS * HEAD_SIZE * dtype.itemsize
    in_torch = peers.in_torch(_write)
    for phase in phases(scale):
        shape = (phase.tokens, HEADS, HEAD_SIZE)
        yield phase.workload(
            all_specs()["reshape_paged_cache"].case(phase.name, dtype, shape, index_dtype=INT64),
            phase.tokens * token_bytes,
            Goal(0.9, 1.2),
            {name: partial(_by_slot, peer) for name, peer in in_torch.items()},
            _enlarge,
            decode_seconds=3e-6,
        )
