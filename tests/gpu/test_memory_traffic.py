"""What the memory-bound kernels move at real models' shapes, by the simulator's counters."""

import math
from collections import namedtuple

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import BF16, FP16, FP32, INT32, INT64

SECTOR = 32
TOKENS = 64

# `streamed` is read once. `tables` serve many rows, from the cache after the first.
Call = namedtuple("Call", "op arguments streamed tables written")


def norm(k, dtype, width):
    x, out, weight = (k.zeros(dtype, *shape) for shape in [(TOKENS, width)] * 2 + [(width,)])
    return Call("rms_norm", (out, x, weight), [x], [weight], [out])


def fused_norm(k, dtype, width):
    out, x, weight = norm(k, dtype, width).arguments
    return Call("fused_add_rms_norm", (out, x, weight), [out, x], [weight], [out, x])


def activation(k, dtype, op, width):
    out, x = k.zeros(dtype, 16, width), k.zeros(dtype, 16, 2 * width)
    return Call(op, (out, x), [x], [], [out])


def rope(k, dtype, cache_dtype, heads, kv_heads, size, is_neox):
    query, key = k.zeros(dtype, TOKENS, heads, size), k.zeros(dtype, TOKENS, kv_heads, size)
    positions, angles = k.array(INT64, np.arange(TOKENS)), k.zeros(cache_dtype, TOKENS, size)
    arguments = positions, query, key, angles, is_neox
    return Call("rotary_embedding", arguments, [query, key], [positions, angles], [query, key])


def cache_write(k, dtype, heads, size):
    new = [k.zeros(dtype, TOKENS, heads, size) for _ in "kv"]
    caches = [k.zeros(dtype, 16, 16, heads, size) for _ in "kv"]
    slots = k.array(INT32, np.random.default_rng(0).permutation(256)[:TOKENS])
    return Call("reshape_paged_cache", (slots, *new, *caches), new, [slots], new)


def block_copy(k, dtype, numel):
    addresses = [k.array(INT64, [k.zeros(dtype, 8, numel).address for _ in "ab"]) for _ in "kv"]
    indices = [k.array(INT32, values) for values in ([3, 7], [1, 2, 5], [2, 3])]
    arguments = *addresses, *indices, numel, k.gpu.dtype_argument(dtype)
    moved = [k.zeros(dtype, 4, blocks, numel) for blocks in (2, 3)]
    return Call("block_copy", arguments, moved[:1], [*addresses, *indices], moved[1:])


def combine(k, dtype, topk, width):
    rows, weights, out = (
        k.zeros(dtype, 16 * topk, width),
        k.zeros(FP32, 16, topk),
        k.zeros(dtype, 16, width),
    )
    return Call("moe_combine_result", (rows, weights, 16, topk, out), [rows], [weights], [out])


WORKLOADS = {
    "norm-llama3-8b": (norm, BF16, 4096),
    "norm-qwen3-head": (norm, BF16, 128),
    "norm-deepseek-fp32": (norm, FP32, 7168),
    "fused-norm-gemma": (fused_norm, FP16, 3584),
    "fused-norm-llama3-405b": (fused_norm, BF16, 16384),
    "silu-llama3-8b": (activation, BF16, "silu_and_mul", 14336),
    "silu-qwen3-expert": (activation, FP16, "silu_and_mul", 768),
    "gelu": (activation, BF16, "gelu_and_mul", 4096),
    "gelu-tanh-gemma": (activation, FP16, "gelu_tanh_and_mul", 14336),
    "rope-llama3-8b": (rope, BF16, BF16, 32, 8, 128, True),
    "rope-fp32-cache": (rope, FP16, FP32, 16, 8, 256, True),
    "rope-deepseek": (rope, BF16, BF16, 128, 1, 64, False),
    "cache-llama3-8b": (cache_write, BF16, 8, 128),
    "cache-deepseek": (cache_write, BF16, 1, 576),
    "block-copy": (block_copy, FP16, 16 * 8 * 128),
    "combine-mixtral": (combine, FP16, 2, 4096),
    "combine-deepseek": (combine, BF16, 8, 7168),
}

TABLE_BYTES_PER_WRITTEN_BYTE = {norm: 1, fused_norm: 1 / 2, rope: 2 / 3}


def size_of(arrays):
    return sum(math.prod(array.shape) * array.element.itemsize for array in arrays)


def measure(kernels):
    measured = {}
    for name, (make, *parameters) in WORKLOADS.items():
        call = make(kernels, *parameters)
        (launch,) = kernels.launches(call.op, *call.arguments)
        measured[name] = launch, *map(size_of, (call.streamed, call.tables, call.written))
    return measured


_measured = {}


@pytest.fixture(params=gpu_targets())
def measured(request):
    if (key := getattr(request.param, "name", None)) not in _measured:
        _measured[key] = simulate(request.param, measure)
    return _measured[key]


@pytest.mark.parametrize("name", WORKLOADS)
def test_it_moves_no_more_than_it_must(measured, name):
    launch, streamed, tables, written = measured[name]
    assert streamed <= launch.distinct_sectors_read * SECTOR <= 1.05 * (streamed + tables)
    assert written <= launch.sectors_written * SECTOR <= 1.05 * written


@pytest.mark.parametrize("name", WORKLOADS)
def test_no_row_is_fetched_twice(measured, name):
    # Of each instruction's sectors, so that a second pass would show although the cache hides it.
    launch, streamed, _, written = measured[name]
    wide = sum(site.sectors_read for site in launch.sites if site.width == 16) * SECTOR
    table_reads = TABLE_BYTES_PER_WRITTEN_BYTE.get(WORKLOADS[name][0], 0) * written
    assert wide <= 1.05 * streamed + table_reads


@pytest.mark.parametrize("name", WORKLOADS)
def test_rows_move_sixteen_bytes_at_a_time(measured, name):
    launch, streamed, _, _ = measured[name]
    assert set(launch.store_widths) == {16}
    assert sum(site.sectors_read for site in launch.sites if site.width == 16) * SECTOR >= streamed
    assert launch.bank_conflicts == 0


@pytest.mark.parametrize("name", WORKLOADS)
def test_nothing_spills(measured, name):
    resources = measured[name][0].resources()
    assert (resources.spill_stores, resources.spill_loads, resources.stack_bytes) == (0, 0, 0)
