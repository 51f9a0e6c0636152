"""A bias under softmax, and weights whose scores underflow."""

import pytest

import routing_problems as routing

pytestmark = pytest.mark.filterwarnings("error")


def test_a_bias_counts_for_selection_only_and_no_weight_is_lost(each_isa):
    for ops in each_isa:
        for problem in routing.problems():
            routing.assert_routed(problem, *ops.moe_fused_topk(*problem))


def test_nan_ranks_last_under_a_biased_softmax(each_isa):
    for ops in each_isa:
        routing.assert_non_finite_routed(*ops.moe_fused_topk(*routing.NON_FINITE))
