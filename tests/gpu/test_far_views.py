"""Views that span gigabytes cost the host only the memory of their elements."""

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.catalog import all_specs
from kernelproof.numerics.formats import INT32
from kernelproof.row import Status
from kernelproof.verify.trial import run_trial
from resident import with_growth

pytestmark = pytest.mark.parametrize("target", gpu_targets())

FAR = 1 << 28  # elements
MOST_GROWTH = 256 << 20


def measured(kernels, function):
    return with_growth(function, kernels)


def far_cases(kernels):
    return {
        case.name: run_trial(spec, case, kernels.impl).status
        for spec in all_specs().values()
        for case in spec.cases()
        if "offsets" in case.tags and case.op in kernels.functions
    }


def test_no_case_touches_the_gaps_of_a_far_view(target):
    statuses, growth = simulate(target, measured, far_cases)
    assert "moe_combine_result/out-far/fp16" in statuses  # it returns the view
    assert set(statuses.values()) == {Status.GREEN}
    assert growth < MOST_GROWTH  # a view spans over 4 GiB


def fetched_views(kernels):
    """Pairs of what was fetched and what is there, where each element holds its own offset."""
    rng, pairs = np.random.default_rng(0), []
    steps = [0, 1, 2, 7, 50, 1000, FAR // 16, FAR - 1, FAR]
    for _ in range(100):
        shape = tuple(rng.integers(0, 4, rng.integers(0, 4)).tolist())
        strides = rng.choice(steps, len(shape)) * rng.choice([-1, 1], len(shape))
        offsets = np.asarray(np.moveaxis(np.indices(shape), 0, -1) @ strides)
        first = -int(offsets.min(initial=0))
        offsets = np.asarray(offsets + first, np.int32)

        # No byte to spare at either end, so that a copy past the view fails.
        allocation = kernels.gpu.allocate(4 * (int(offsets.max(initial=0)) + 1))
        for offset in np.unique(offsets).reshape(-1, 1):
            allocation.write(4 * int(offset[0]), offset.view(np.uint8))
        array = allocation.array(4 * first, INT32, shape, tuple(strides.tolist()))
        pairs.append((kernels.bits(array), offsets))
        allocation.free()
    return pairs


def test_any_view_is_fetched_whole_and_without_its_gaps(target):
    pairs, growth = simulate(target, measured, fetched_views)
    for fetched, due in pairs:
        np.testing.assert_array_equal(fetched, due, strict=True)
    assert growth < MOST_GROWTH
