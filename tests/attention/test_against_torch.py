"""The staged CPU kernels, called on torch tensors, against torch's own attention."""

import itertools

import pytest
import torch

from attention.oracle import assert_rounds_from, attend, randn
from kernelproof import ops

DTYPES = (torch.float16, torch.bfloat16, torch.float32)
MASKS = ("none", "causal", "causal_top_left")


def check(queries, keys, heads, kv_heads, size, value_size, dtype, **options):
    q, k = randn(2, queries, heads, size, dtype=dtype), randn(2, keys, kv_heads, size, dtype=dtype)
    v = randn(2, keys, kv_heads, value_size, dtype=dtype)
    out, lse = q.new_empty(2, queries, heads, value_size), torch.empty(2, queries, heads)
    ops.attention(out, q, k, v, lse=lse, **options)
    for b in range(2):
        exact_out, exact_lse = attend(q[b], k[b], v[b], **options)
        assert_rounds_from(out[b], exact_out)
        assert_rounds_from(lse[b], exact_lse)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("window", "prefix"), [(0, 0), (17, 0), (0, 9), (40, 70)])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1100), (3, 131), (100, 150), (45, 20)])
def test_every_mask(mask, window, prefix, queries, keys):
    for sink in (None, 3 * randn(4)):
        options = {"mask": mask, "window": window, "prefix": prefix, "sink": sink}
        check(queries, keys, 4, 2, 32, 32, torch.float32, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("queries", [1, 2, 4, 19])
def test_head_sizes(dtype, queries):
    for size in (*range(8, 137, 8), 192, 256, 512, 576):
        check(queries, 21, 1, 1, size, size, dtype, mask="causal")
    for size, value_size in ((192, 128), (576, 512), (8, 576)):
        check(queries, 21, 2, 1, size, value_size, dtype, scale=0.05)


@pytest.mark.parametrize("group", [*range(1, 10), 16, 17, 128, 193])
def test_group_sizes(group):
    for queries, dtype in zip((1, 2, 5), DTYPES, strict=True):
        check(queries, 37, 2 * group, 2, 24, 24, dtype, mask="causal")


def test_deepseek_decode():
    options = {"mask": "causal", "window": 128, "prefix": 30, "sink": randn(128)}
    check(1, 200, 128, 1, 512, 512, torch.bfloat16, **options)


@pytest.mark.parametrize("dtype", DTYPES)
def test_is_causal_of_torch_is_top_left(dtype):
    q, k, v = (randn(2, 4, tokens, 64, dtype=dtype) for tokens in (30, 50, 50))
    out = torch.empty_like(q)
    ops.attention(*(x.transpose(1, 2) for x in (out, q, k, v)), mask="causal_top_left")
    exact = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True
    )
    exact.sizes_of_terms = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double().abs(), is_causal=True
    )
    assert_rounds_from(out, exact)


@pytest.mark.parametrize(("block_size", "dtype"), list(zip((1, 13, 16), DTYPES, strict=True)))
def test_paged_reads_what_the_cache_op_wrote(block_size, dtype):
    q_lens, kv_lens = (1, 40, 0, 3), (1200, 57, 9, 2)
    width = -(-max(kv_lens) // block_size)
    table = torch.randperm(4 * width, dtype=torch.int32).reshape(4, width)
    caches = torch.full((2, 4 * width, block_size, 2, 32), torch.nan, dtype=dtype)
    keys_and_values = [randn(2, length, 2, 32, dtype=dtype) for length in kv_lens]
    for blocks, (k, v) in zip(table, keys_and_values, strict=True):
        slots = (blocks[:, None] * block_size + torch.arange(block_size)).flatten()[: len(k)]
        ops.reshape_paged_cache(slots, k, v, *caches)

    starts, sink = [0, *itertools.accumulate(q_lens)], randn(4, 6)
    q = randn(starts[-1], 6, 32, dtype=dtype)
    out, lse = torch.empty_like(q), torch.empty(len(q), 6)
    lengths, q_starts = torch.tensor(kv_lens).int(), torch.tensor(starts).int()
    ops.paged_attention(out, q, *caches, table, lengths, q_starts, sink=sink, lse=lse)
    for b, (k, v) in enumerate(keys_and_values):
        tokens = slice(starts[b], starts[b + 1])
        exact_out, exact_lse = attend(q[tokens], k, v, sink=sink[b], mask="causal")
        assert_rounds_from(out[tokens], exact_out)
        assert_rounds_from(lse[tokens], exact_lse)


@pytest.mark.parametrize("group", [1, 2, 4])
def test_decode_at_every_remainder_of_the_keys(group):
    """A tile of 512 keys is padded to steps of 8 and to vectors of up to 16."""
    for keys in (*range(1, 41), *range(503, 530)):
        for window in (0, 11):
            check(1, keys, group, 1, 8, 8, torch.float32, mask="causal", window=window)
