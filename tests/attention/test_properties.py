"""What holds for any call of the staged CPU kernels."""

import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from attention.oracle import randn
from kernelproof import ops
from kernelproof.catalog import all_specs
from kernelproof.catalog.attention.masks import MASKS
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import FLOATS
from kernelproof.row import Status
from kernelproof.verify.trial import run_trial


@st.composite
def cases(draw):
    op = draw(st.sampled_from(["attention", "paged_attention"]))
    sizes, group = st.integers(1, 10).map(lambda n: 8 * n), draw(st.integers(1, 9))
    queries = draw(st.integers(1, 5) | st.integers(6, 60))
    keys = draw(st.integers(0, 140) | st.integers(500, 1700))
    params = {
        "mask": draw(st.sampled_from(MASKS)),
        "window": draw(st.just(0) | st.integers(1, keys + 1)),
        "prefix": draw(st.just(0) | st.integers(1, keys + 1)),
        "sink": draw(st.sampled_from(["", "heads", "sequences"])),
        "kv_lens": (keys, draw(st.integers(0, keys))),
        "value_size": draw(sizes),
        "storage": draw(st.sampled_from(["", "head-major", "transposed-v"][: 2 + (op[0] == "a")])),
    }
    if op == "paged_attention":
        params["block_size"] = draw(st.integers(1, 70))
        params["q_lens"] = (draw(st.integers(0, queries)), queries)
    shape = (2, queries, group * draw(st.integers(1, 3)), draw(sizes))
    dtype = draw(st.sampled_from(FLOATS))
    return all_specs()[op].case(
        "drawn", dtype, shape, keys=keys, group=group, lse=True, evicted=True, **params
    )


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(cases())
def test_any_case_is_within_its_bound_and_reads_no_unseen_key(case):
    impl = Impl(Host(), "hardware", {case.op: getattr(ops, case.op)})
    verdict = run_trial(all_specs()[case.op], case, impl)
    assert verdict.status is Status.GREEN, verdict.detail


_DIGEST = """
import hashlib, numpy as np
from kernelproof import ops
rng, digest = np.random.default_rng(0), hashlib.sha256()
shapes = (1, 5000, 12, 6), (1, 700, 7, 7), (9, 2100, 4, 1), (230, 230, 3, 3)
for queries, keys, heads, kv_heads in shapes:
    q = rng.standard_normal((1, queries, heads, 32), np.float32)
    k, v = rng.standard_normal((2, 1, keys, kv_heads, 32), np.float32)
    out = np.empty_like(q)
    ops.attention(out, q, k, v, mask="causal")
    digest.update(out.tobytes())
print(digest.hexdigest())
"""


def test_the_bits_do_not_depend_on_the_threads():
    def digest(threads):
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
        return subprocess.check_output([sys.executable, "-c", _DIGEST], env=environment)

    assert digest(1) == digest(2) == digest(7)


def attention(q, k, v, **options):
    out = torch.empty(*q.shape[:-1], v.shape[-1])
    ops.attention(out, q, k, v, **options)
    return out


@pytest.mark.parametrize("queries", [1, 30])
def test_the_bits_do_not_depend_on_the_layout(queries):
    q, (k, v) = randn(1, queries, 6, 32), randn(2, 1, 1280, 3, 32)
    plain = attention(q, k, v, mask="causal")
    head_major = (array.transpose(1, 2).contiguous().transpose(1, 2) for array in (q, k, v))
    assert torch.equal(attention(*head_major, mask="causal"), plain)

    out, caches = torch.empty_like(q[0]), (array.reshape(80, 16, 3, 32).flip(0) for array in (k, v))
    table, lengths = torch.arange(79, -1, -1)[None], torch.tensor([1280])
    ops.paged_attention(out, q[0], *caches, table, lengths, torch.tensor([0, queries]))
    assert torch.equal(out, plain[0])


def test_calls_may_overlap():
    calls = [(randn(1, queries, 4, 32), *randn(2, 1, 1100, 2, 32)) for queries in (1, 20) * 8]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda call: attention(*call), calls))
    assert all(torch.equal(out, attention(*c)) for out, c in zip(together, calls, strict=True))


def test_scratch_does_not_grow_with_the_scores():
    def peak(tokens):
        q = np.zeros((1, tokens, 2, 8), np.float32)
        out = np.empty_like(q)
        tracemalloc.start()
        ops.attention(out, q, q, q, mask="causal", window=64)
        bytes_at_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return bytes_at_peak

    peak(1)
    assert 10_000 < peak(50_000) < peak(5000) + 10_000


def test_tokens_of_no_sequence_are_left_alone():
    out, lse, cache = torch.full((6, 1, 8), 7.0), torch.full((6, 1), 7.0), torch.ones(1, 4, 1, 8)
    table, lengths, starts = torch.tensor([[0]]), torch.tensor([4]), torch.tensor([1, 4])
    ops.paged_attention(out, randn(6, 1, 8), cache, cache, table, lengths, starts, lse=lse)
    assert out[:, 0, 0].tolist() == pytest.approx([7, 1, 1, 1, 7, 7])
    assert (lse[:, 0] == 7).tolist() == [True, False, False, False, True, True]


def test_the_table_may_hold_anything_before_the_window():
    q, cache, out = randn(1, 2, 8), randn(2, 4, 1, 8), torch.empty(1, 2, 8)
    table = torch.tensor([[0, -1, 2**40, 1]])
    ops.paged_attention(out, q, cache, cache, table, torch.tensor([16]), window=4, prefix=4)
    keys = cache.reshape(1, 8, 1, 8)
    torch.testing.assert_close(out, attention(q[None], keys, keys)[0])


@pytest.mark.parametrize("queries", [1, 20])
@pytest.mark.parametrize("keys", [1, 13, 1100])
def test_an_infinite_value_stays_infinite_and_in_its_column(queries, keys):
    q, (k, v) = randn(1, queries, 1, 16), randn(2, 1, keys, 1, 16)
    v[0, -1, 0, 3] = -torch.inf
    out = attention(q, k, v)
    assert (out[..., 3] == -torch.inf).all()
    assert out.isfinite().sum() == queries * 15
