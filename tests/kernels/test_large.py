"""Outputs past 16 MiB, which take streaming stores, and what a large call allocates."""

import numpy as np
import pytest

from kernelproof.numerics.formats import BF16, FLOATS
from resident import with_growth

from .calls import Shifted

LARGE = 17 << 20
SLACK = 2 << 20  # for threads' stacks and the activations' tables


def rows_of(dtype, rows, width):
    some = np.random.default_rng(0).standard_normal((61, width), np.float32).astype(dtype.numpy)
    return np.resize(some.view(dtype.raw), (rows, width)).view(dtype.numpy)


def writers(ops, dtype, rows, width):
    """For each op, a function that writes a slice of the output's rows."""
    x = rows_of(dtype, rows, 2 * width)
    halves, weights = x.reshape(2 * rows, width), np.full((rows, 2), 0.3, np.float32)

    def combine(out, part):
        pairs = halves[2 * part.start : 2 * part.stop]
        ops.moe_combine_result(pairs, weights[part], len(out), 2, out)

    def write_cache(out, part):
        keys, cache = x[part, None, :width], out[:, None, None]
        ops.reshape_paged_cache(np.arange(len(out)), keys, keys[..., :0], cache, cache[..., :0])

    return {
        "rms_norm": lambda out, part: ops.rms_norm(out, x[part, :width], x[0, width:]),
        "silu_and_mul": lambda out, part: ops.silu_and_mul(out, x[part]),
        "moe_combine_result": combine,
        "reshape_paged_cache": write_cache,
    }


# A row of 1032 elements is aligned for streaming and ends in part of a block. One of 1031 is
# aligned only now and then.
@pytest.mark.parametrize(
    ("dtype", "width", "shift"),
    [*((dtype, 1032, 8) for dtype in FLOATS), (BF16, 1056, 0), (BF16, 1032, 1), (BF16, 1031, 0)],
    ids=str,
)
def test_streaming_stores_give_what_ordinary_ones_do(each_isa, dtype, width, shift):
    rows, memory = LARGE // (width * dtype.itemsize), Shifted(shift)
    whole = memory(rows * width * dtype.itemsize, dtype.itemsize).view(dtype.raw).reshape(rows, -1)
    period = np.empty((61, width), dtype.raw)
    for ops in each_isa:
        for name, write in writers(ops, dtype, rows, width).items():
            write(whole.view(dtype.numpy), slice(0, rows))
            write(period.view(dtype.numpy), slice(0, 61))
            assert np.array_equal(whole, np.resize(period, whole.shape)), (ops.variant, name)
            assert memory.is_intact()


# Blocks that end in part of a line, are shorter than a prefetch runs ahead, or cannot stream.
@pytest.mark.parametrize("numel", [16_392, 264, 16_391])
def test_a_large_block_copy(each_isa, numel):
    rng, layers = np.random.default_rng(0), 3
    copies = LARGE // (layers * 4 * numel) + 1
    order = rng.permutation(copies + 9).astype(np.int32)
    sources, destinations = order[:3], order[3 : copies + 3].copy()
    destinations[0] = sources[0]
    cum_sum = np.array([5, 5, copies], np.int32)
    before = rng.integers(0, 1 << 16, (2, layers, len(order), numel), np.uint16)
    expected = before.copy()
    expected[:, :, destinations] = before[:, :, np.repeat(sources, np.diff(cum_sum, prepend=0))]
    for ops in each_isa:
        caches = before.copy()
        addresses = [np.array([cache.ctypes.data for cache in kind]) for kind in caches]
        ops.block_copy(*addresses, sources, destinations, cum_sum, numel, np.float16)
        assert np.array_equal(caches, expected), ops.variant


def growth_during(function):
    """The most that the resident memory grew, less what the function returned."""
    returned, growth = with_growth(function)
    return growth - sum(array.nbytes for array in returned if isinstance(array, np.ndarray))


def test_no_op_allocates_in_proportion_to_its_input(ops):
    rows, width = 4096, 1024
    x, out = rows_of(BF16, rows, 2 * width), rows_of(BF16, rows, width)
    left, right = x[:, :width], x[:, width:]
    weight, slots, ids = out[0].copy(), np.arange(rows), np.arange(1 << 20) % 256
    caches = [rows_of(BF16, rows, width).reshape(-1, 16, 8, 128) for _ in range(2)]
    heads = [half.reshape(rows, 8, 128) for half in (left, right)]
    weights = np.ones((rows, 2), np.float32)
    calls = {
        "rms_norm": lambda: [ops.rms_norm(out, left, weight)],
        "fused_add_rms_norm": lambda: [ops.fused_add_rms_norm(left, right, weight)],
        "gelu_and_mul": lambda: [ops.gelu_and_mul(out, x)],
        "rotary_embedding": lambda: [ops.rotary_embedding(slots, *heads, out[:, :128])],
        "reshape_paged_cache": lambda: [ops.reshape_paged_cache(slots, *heads, *caches)],
        "moe_fused_topk": lambda: ops.moe_fused_topk(left, 8),
        "moe_compute_index": lambda: ops.moe_compute_index(ids, 256),
        "moe_combine_result": lambda: [
            ops.moe_combine_result(x.reshape(-1, width), weights, rows, 2)
        ],
    }
    assert growth_during(lambda: [left.astype(np.float32).sum()]) > 4 * SLACK
    for op, call in calls.items():
        # numpy asks for huge pages, so a result may take up to one more than its size.
        results = 3 if op == "moe_compute_index" else op == "moe_combine_result"
        assert growth_during(call) < SLACK * (1 + results), op
