"""What the attention kernels read, how they fill a chip, and their bank conflicts and spills."""

import math

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import BF16, FP16, INT32

SECTOR = 32
SIZES = [(64, 64), (128, 128), (192, 128), (192, 192), (256, 256), (512, 512), (576, 512)]


def attend(k, dtype, queries, keys, heads, kv_heads, size, value_size, **options):
    q, out = (k.zeros(dtype, 1, queries, heads, d) for d in (size, value_size))
    key, value = (k.zeros(dtype, 1, keys, kv_heads, d) for d in (size, value_size))
    return k.launches("attention", out, q, key, value, **options)


def products(launch):
    matrix = [site for site in launch.sites if site.instruction.startswith(("mma.", "v_mfma"))]
    return sum(site.executed for site in matrix)


def long_decode(k):
    key, value = (k.zeros(BF16, 1024, 16, 8, 128) for _ in "kv")
    q, out = k.zeros(BF16, 1, 32, 128), k.zeros(BF16, 1, 32, 128)
    table = k.array(INT32, np.random.default_rng(0).permutation(1024)[None])
    paged = k.launches("paged_attention", out, q, key, value, table, k.array(INT32, [16384]))
    return attend(k, BF16, 1, 16384, 32, 8, 128, 128), paged


@pytest.mark.parametrize("target", gpu_targets())
def test_grouped_decode_reads_the_cache_once_and_fills_the_chip(target):
    cache_bytes = 2 * 16384 * 8 * 128 * 2
    for launches in simulate(target, long_decode):
        read = sum(launch.sectors_read for launch in launches) * SECTOR
        assert cache_bytes <= read <= 1.05 * cache_bytes
        assert math.prod(launches[0].grid) >= 132
        assert sum(launch.sectors_written for launch in launches) * SECTOR <= 0.05 * cache_bytes


def every_shape(k):
    """Each kernel over few tiles of keys and over many, with too few keys to be split."""
    return {
        (size, queries): [attend(k, dtype, queries, keys, 4, 1, *size)[0] for keys in (64, 255)]
        for size, dtype in zip(SIZES, [BF16, FP16] * 4, strict=False)
        for queries in ((1, 64) if size[0] <= 128 else (16,))
    }


@pytest.mark.parametrize("target", gpu_targets())
def test_the_tiled_kernels_have_no_conflicts_in_their_loops_and_no_spills(target):
    for shape, (short, long) in simulate(target, every_shape).items():
        assert products(long) > products(short) > 0
        assert long.bank_conflicts == short.bank_conflicts, shape
        resources = long.resources()
        assert (resources.spill_stores, resources.stack_bytes) == (0, 0), shape


def masked_prefills(k):
    options = [{}, {"mask": "causal"}, {"mask": "causal", "window": 64}]
    return [attend(k, BF16, 1024, 1024, 2, 1, 64, 64, **each) for each in options]


@pytest.mark.parametrize("target", gpu_targets())
def test_tiles_that_are_wholly_masked_cost_nothing(target):
    whole, causal, window = (products(each[0]) for each in simulate(target, masked_prefills))
    assert 0.5 * whole <= causal <= 0.55 * whole
    assert window <= 0.13 * whole
