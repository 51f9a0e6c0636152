"""Where a GPU has two ways to a model op's result, they agree. On the simulator."""

import numpy as np
import pytest

from gpu.simulated import gpu_targets, simulate
from kernelproof.numerics.formats import BF16, FP32, INT32

pytestmark = pytest.mark.parametrize("target", gpu_targets())

# The filled columns, a width that takes the passes, and one that takes a shortlist.
WAYS_TO_SAMPLE = [(4095, 4095, 4096), (128, 257, 128)]


def sampled(k, dtype, filled, width, has_top_k):
    """The same rows, with tokens that have no chance at their ends."""
    rng, rows = np.random.default_rng(0), 12
    x = np.full((rows, width), -np.inf)
    x[1:, :filled] = rng.normal(-3, 3, (rows - 1, filled))
    x[::3] = np.round(x[::3])
    options = (
        k.array(FP32, rng.uniform(0.5, 2, rows)),
        k.array(INT32, np.geomspace(1, 32, rows).astype(int) * has_top_k),
        k.array(FP32, np.minimum(rng.uniform(0.3, 1.2, rows), 1)),
    )
    logits = k.array(dtype, x)
    ids = k.call("top_k_top_p_sample", logits, *options, k.array(FP32, rng.random(rows)))
    k.call("apply_top_k_top_p", logits, *options)
    return k.bits(ids), k.bits(logits)[:, :filled]


def with_and_without_shortlist(k):
    return [
        [sampled(k, dtype, filled, width, has_top_k) for width in widths]
        for filled, *widths in WAYS_TO_SAMPLE
        for dtype in (BF16, FP32)
        for has_top_k in (True, False)
    ]


def test_a_shortlist_changes_no_bit(target):
    for by_passes, by_shortlist in simulate(target, with_and_without_shortlist):
        for ours, theirs in zip(by_passes, by_shortlist, strict=True):
            assert np.array_equal(ours, theirs)


def followed(k, op, heads):
    """The first head's outputs and state. It forgets all before token 40."""
    rng, tokens = np.random.default_rng(0), 70
    q, keys = (k.array(BF16, x) for x in rng.normal(size=(2, 1, tokens, 1, 128)))
    g = -rng.exponential(0.05, (1, tokens, 1))
    g[:, 40] = -np.inf
    v, g, beta = (
        k.array(dtype, x.repeat(heads, 2))
        for dtype, x in (
            (BF16, rng.normal(size=(1, tokens, 1, 72))),
            (FP32, g),
            (BF16, rng.random((1, tokens, 1))),
        )
    )
    options = {"output_final_state": True} if op.startswith("chunk") else {}
    launches = k.launches(op, q, keys, v, g, beta, use_qk_l2norm_in_kernel=True, **options)
    out, state = k.call(op, q, keys, v, g, beta, use_qk_l2norm_in_kernel=True, **options)
    products = sum(
        site.executed
        for site in launches[0].sites
        if site.instruction.startswith(("mma", "v_mfma"))
    )
    return BF16.decode(k.bits(out))[0, :, 0], FP32.decode(k.bits(state))[0, 0], products


def delta_rules(k):
    return (
        followed(k, "fused_recurrent_gated_delta_rule", 1),
        *(followed(k, "chunk_gated_delta_rule", heads) for heads in (1, 45)),
    )


def test_chunks_in_narrow_and_wide_blocks_follow_the_recurrence(target):
    (*by_token, _), (*narrow, products), (*wide, _) = simulate(target, delta_rules)
    assert products > 0
    for exact, ours, also_ours in zip(by_token, narrow, wide, strict=True):
        assert np.array_equal(ours, also_ours)
        assert np.linalg.norm(ours - exact) < 2 * BF16.unit_roundoff * np.linalg.norm(exact)
