"""Where a choice is too close to call either side passes, and nowhere else."""

import pytest
import torch
import torch.nn.functional as F

from kernelproof.testing import Inconclusive, assert_matches


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fails(*args, **kwargs):
    with pytest.raises(AssertionError, match="DRIFT"):
        assert_matches(*args, **kwargs)


def fused(reference):
    def kernel(*args):
        found = reference(*(x.float() for x in args))
        found = found if isinstance(found, tuple) else (found,)
        return [x.to(args[0].dtype) if x.is_floating_point() else x for x in found]

    return kernel


def test_argmax_may_take_any_of_a_tie_but_not_the_runner_up():
    x = torch.randn(500, 300).bfloat16()

    def last(x):
        return x.shape[-1] - 1 - x.flip(-1).argmax(-1)

    assert not last(x).equal(x.argmax(-1))
    assert_matches(last, lambda x: x.argmax(-1), x)
    fails(lambda x: x[:, :-1].argmax(-1), lambda x: x.argmax(-1), x)


def test_the_first_true_is_the_only_right_one():
    x = torch.rand(20, 30) > 0.5
    fails(lambda x: 29 - x.int().flip(-1).argmax(-1), lambda x: x.int().argmax(-1), x)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_top_k_is_judged_for_the_ids_that_the_kernel_chose(is_sorted):
    def reference(x, w, k=4):
        weights, ids = (x @ w).softmax(-1).topk(k, sorted=is_sorted)
        return weights / weights.sum(-1, keepdim=True), ids

    def without_the_last_expert(x, w):
        return reference(x, w[:, :-1])

    def with_the_ids_reversed(x, w):
        weights, ids = reference(x, w)
        return weights, ids.flip(-1)

    x, w = torch.randn(400, 32).bfloat16(), (torch.randn(32, 64) / 6).bfloat16()
    assert not reference(x, w)[1].equal(fused(reference)(x, w)[1])
    assert_matches(reference, reference, x, w)
    assert_matches(fused(reference), reference, x, w)
    fails(without_the_last_expert, reference, x, w)
    fails(with_the_ids_reversed, reference, x, w)


def test_a_token_may_go_to_either_expert_of_a_close_call():
    def reference(x, gate, experts, k=2):
        weights, ids = (x @ gate).topk(k)
        weights, out = weights.softmax(-1), torch.zeros_like(x)
        for number, expert in enumerate(experts):
            tokens, slots = (ids == number).nonzero(as_tuple=True)
            out.index_add_(0, tokens, x[tokens] @ expert * weights[tokens, slots, None])
        return out

    x, gate, experts = (torch.randn(s).bfloat16() / 4 for s in [(800, 16), (16, 8), (8, 16, 16)])
    assert (reference(x, gate, experts) - fused(reference)(x, gate, experts)[0]).abs().max() > 0.1
    assert_matches(reference, reference, x, gate, experts)
    assert_matches(fused(reference), reference, x, gate, experts)
    fails(lambda *args: reference(*args, k=3), reference, x, gate, experts)
    fails(lambda x, gate, experts: reference(x, gate[:, :7], experts), reference, x, gate, experts)


def test_a_stable_sort_must_be_stable():
    ids = torch.randint(8, (200,))

    def backwards(ids):
        return 199 - ids.flip(0).argsort(stable=True)

    assert_matches(backwards, torch.argsort, ids)
    fails(backwards, lambda ids: ids.argsort(stable=True), ids)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn])
def test_quantising_may_round_a_near_tie_either_way_but_not_truncate(dtype):
    def quantised(scaled):
        return (scaled.round() if dtype == torch.int8 else scaled).to(dtype)

    def reference(x):
        return quantised(x.float() / (x.float().abs().amax(-1, keepdim=True) / 112))

    def by_the_reciprocal(x):
        return quantised(x.float() * (112 / x.float().abs().amax(-1, keepdim=True)))

    x = torch.randn(256, 256).bfloat16()
    assert not reference(x).float().equal(by_the_reciprocal(x).float())
    assert_matches(by_the_reciprocal, reference, x)
    fails(lambda x: quantised(x.float() * (111.8 / x.float().abs().amax(-1, True))), reference, x)


def test_packed_nibbles_may_each_fall_either_way():
    def packed(scaled):
        nibbles = (scaled.round() + 8).to(torch.uint8)
        return nibbles[:, ::2] << 4 | nibbles[:, 1::2]

    def reference(x):
        return packed(x.float() / (x.float().abs().amax(-1, keepdim=True) / 7))

    def kernel(x, most=7):
        return packed(x.float() * (most / x.float().abs().amax(-1, keepdim=True)))

    x = torch.randn(256, 256).bfloat16()
    assert not reference(x).equal(kernel(x))
    assert_matches(kernel, reference, x)
    fails(lambda x: kernel(x, 6.9), reference, x)


def test_a_comparison_may_fall_either_way():
    def above(limit):
        return lambda x, y: torch.where(x * y > limit, x, -y)

    x, y = torch.randn(2, 50_000).bfloat16()
    assert not above(0.3)(x, y).equal(fused(above(0.3))(x, y)[0])
    assert_matches(above(0.3), above(0.3), x, y)
    assert_matches(fused(above(0.3)), above(0.3), x, y)
    fails(above(0.31), above(0.3), x, y)


def test_a_mask_by_the_kth_value():
    def reference(x, w, k=4):
        scores = x @ w
        return scores.masked_fill(scores < scores.topk(k).values[:, -1:], -torch.inf).softmax(-1)

    x, w = torch.randn(300, 32).half(), (torch.randn(32, 64) / 6).half()
    assert_matches(fused(reference), reference, x, w)
    assert_matches(reference, reference, x, w)
    fails(lambda x, w: reference(x, w, 5), reference, x, w)


def test_roundings_that_all_go_one_way_may_be_kept():
    def reference(x):
        return (x + 0.001).float().mean(-1)

    x = torch.randn(64, 20_000).bfloat16()
    assert_matches(reference, reference, x)
    assert_matches(lambda x: reference(x.float()), reference, x)


def test_a_mask_of_ones_and_zeros_has_no_error():
    def reference(x, mask):
        return F.softmax(x + (1 - mask) * -1e9, -1)

    x, mask = torch.randn(16, 64), (torch.rand(16, 64) > 0.3).float()
    assert assert_matches(reference, reference, x, mask).atol < 1e-5


def test_a_tie_does_not_excuse_an_id_twice():
    def twice(x):
        values, ids = x.topk(4)
        ids[:, 1:] = torch.where(values[:, 1:] == values[:, :-1], ids[:, :-1], ids[:, 1:])
        return values, ids

    fails(twice, lambda x: x.topk(4), torch.randn(200, 300).bfloat16())


def test_a_tie_does_not_excuse_keeping_more_than_k():
    def reference(x):
        return torch.zeros_like(x).scatter(-1, *reversed(x.topk(4)))

    with pytest.raises((AssertionError, Inconclusive)):
        x = torch.randn(200, 300).bfloat16()
        assert_matches(lambda x: x * (x >= x.topk(4).values[:, -1:]), reference, x)
