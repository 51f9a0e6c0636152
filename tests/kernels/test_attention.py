"""Attention in every instruction set. The sets differ in their blocks, and in how they multiply."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from attention.oracle import assert_rounds_from, attend, randn
from kernelproof.catalog import all_specs
from kernelproof.device.host import Host
from kernelproof.numerics.formats import BF16
from kernelproof.row import Status
from kernelproof.specs.operand import read
from kernelproof.verify.trial.rig import NAN_POISON, Rig
from kernelproof.verify.trial.verdict import judged

from .guarded import BesideForbiddenPages

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run(ops, q, k, v, **options):
    out = q.new_empty(*q.shape[:-1], v.shape[-1])
    ops.attention(out[None], q[None], k[None], v[None], **options)
    return out


def check_each(each_isa, q, k, v, **options):
    exact, _ = attend(q, k, v, **options)
    for ops in each_isa:
        assert_rounds_from(run(ops, q, k, v, **options), exact)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("group", [1, 2, 3, 4, 7, 20])
def test_every_count_of_keys_and_every_width(each_isa, dtype, group):
    for keys in (*range(1, 42), 511, 513, 530, 1100):
        size, value_size = 8 + 8 * (keys % 21), 8 + 8 * (keys * 5 % 26)
        q, k = randn(1, 3 * group, size, dtype=dtype), randn(keys, 3, size, dtype=dtype)
        check_each(each_isa, q, k, randn(keys, 3, value_size, dtype=dtype))


@pytest.mark.parametrize(
    ("q_power", "k_power", "scale"),
    [
        (124, -128, 1.0),  # subnormal keys, of which a dot-product instruction would make zeros
        (-128, 124, 1.0),
        (-100, 125, 2.0**-28),  # only the scaled q is subnormal
        (30, -128, 2.0**95),
        (64, 64, 2.0**-130),  # the product overflows unless it is scaled first
        (0, 0, -0.3),
        (0, 0, 0.0),
    ],
)
@pytest.mark.parametrize("queries", [1, 13])
def test_bf16_scores_from_the_ends_of_the_range(each_isa, queries, q_power, k_power, scale):
    q, k, v = randn(queries, 8, 64), randn(40, 2, 64), randn(40, 2, 64)
    q, k, v = (x.bfloat16() for x in (q * 2.0**q_power, k * 2.0**k_power, v))
    check_each(each_isa, q, k, v, scale=scale)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("group", [1, 4, 20])
def test_nothing_is_read_past_either_end(each_isa, dtype, group):
    pages = BesideForbiddenPages(3, pages_each=8)

    def placed(array, take):
        memory = torch.from_numpy(take(array.nbytes, array.itemsize))
        return memory.view(dtype).view(array.shape).copy_(array)

    for keys, size in ((1, 8), (7, 24), (9, 40), (17, 72), (25, 104)):
        arrays = randn(1, 2 * group, size, dtype=dtype), *randn(2, keys, 2, size, dtype=dtype)
        for take in map(pages.flush_with, (False, True)):
            check_each(each_isa, *(placed(array, take) for array in arrays))


@pytest.mark.parametrize("options", [{}, {"mask": "causal", "window": 301, "prefix": 5}], ids=str)
def test_long_bf16_prefill_has_the_same_bits_at_any_thread_count(each_isa, set_threads, options):
    """It has enough rows for the longer tasks of the matrix units."""
    q, (k, v) = randn(450, 32, 40).bfloat16(), randn(2, 600, 4, 40).bfloat16()
    exact, _ = attend(q, k, v, **options)
    for ops in each_isa:
        set_threads(1)
        assert_rounds_from(alone := run(ops, q, k, v, **options), exact)
        for threads in (2, 5):
            set_threads(threads)
            assert torch.equal(run(ops, q, k, v, **options), alone), ops.variant


@pytest.mark.parametrize("queries", [1, 100])
def test_a_stack_of_64_kib_is_enough(each_isa, queries):
    q, (k, v) = randn(queries, 8, 128).bfloat16(), randn(2, 1100, 2, 128).bfloat16()
    previous = threading.stack_size(max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
    try:
        with ThreadPoolExecutor(1) as pool:
            results = list(pool.map(lambda ops: run(ops, q, k, v), each_isa))
    finally:
        threading.stack_size(previous)
    for result in results:
        assert_rounds_from(result, attend(q, k, v)[0])


def test_values_whose_products_are_flushed_stay_within_the_bound(each_isa):
    spec = all_specs()["attention"]
    case = spec.case("faint-values", BF16, (1, 40, 1, 64), keys=1000, group=1, data="normal")
    arguments = spec.arguments(case, 0)
    arguments["v"] = read(BF16, np.full(arguments["v"].shape, 2.0**-120))
    arguments["q"] = read(BF16, 2 * arguments["q"].values)  # so that most weights are below 2⁻⁶
    for ops in each_isa:
        with Rig(Host(""), arguments) as rig:
            attempt = rig.attempt(ops.attention, NAN_POISON)
        assert attempt.error is None
        verdict = judged(spec, case, arguments, attempt.outputs, slack=1)
        assert verdict.status is Status.GREEN, (ops.variant, verdict.detail)
