"""A bias under softmax, and weights whose scores underflow."""

import numpy as np
import pytest

import routing_problems as routing
from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import FP32


def route_each(k, problems):
    results = []
    for problem in problems:
        arguments = [k.array(FP32, a) if isinstance(a, np.ndarray) else a for a in problem]
        weights, ids = map(k.bits, k.call("moe_fused_topk", *arguments))
        results.append((FP32.decode(weights), ids))
    return results


@pytest.mark.parametrize("target", gpu_targets())
def test_a_bias_counts_for_selection_only_and_no_weight_is_lost(target):
    problems = list(routing.problems())
    *results, non_finite = simulate(target, route_each, [*problems, routing.NON_FINITE])
    for problem, result in zip(problems, results, strict=True):
        routing.assert_routed(problem, *result)
    routing.assert_non_finite_routed(*non_finite)
