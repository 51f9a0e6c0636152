"""Every length up to two of the widest vectors, at every alignment, in every instruction set."""

import numpy as np
import pytest

from kernelproof.numerics.formats import BF16, FLOATS, FP32

from .calls import FORMS, Call, Shifted, as_bytes
from .guarded import BesideForbiddenPages

LENGTHS = range(1, 34)

# Around each place where a loop changes its step: a cache line, or several blocks at once.
LONGER = (47, 48, 63, 64, 65, 95, 96, 97, 127, 128, 129, 161)


def shifts_for(n):
    """Every misalignment within a vector of 16 lanes; the lengths past two vectors get one each."""
    return range(1, 16) if n in LENGTHS else [n % 15 + 1]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_short_rows_at_every_misalignment(each_isa, form, dtype):
    for n in (*LENGTHS, *LONGER):
        call = Call(form, dtype, 2, n)
        for ops in each_isa:
            aligned = call.run(ops, Shifted(0))
            call.assert_right(aligned)
            for shift in shifts_for(n):
                memory = Shifted(shift)
                assert as_bytes(call.run(ops, memory)) == as_bytes(aligned), (ops.variant, n, shift)
                assert memory.is_intact(), (ops.variant, n, shift)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_nothing_is_read_past_either_end(each_isa, form, dtype):
    pages = BesideForbiddenPages(10)
    for n in LENGTHS:
        call = Call(form, dtype, 2, n)
        for ops in each_isa:
            first, second = (
                as_bytes(call.run(ops, pages.flush_with(end))) for end in (False, True)
            )
            assert first == second


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("width", [1, 17, 47, 1000, 8191, 8192, 8193])
def test_a_norm_gives_a_row_the_same_bits_alone_as_among_many(each_isa, dtype, width):
    """Among many, the weights are widened once, up to a width of 8192."""
    rng = np.random.default_rng(width)
    x, residual = rng.standard_normal((2, 40, width)).astype(dtype.numpy)
    weight = rng.standard_normal(width).astype(dtype.numpy)
    for ops in each_isa:
        together, alone = (np.stack([x, x, residual]) for _ in range(2))
        for out, fused, summed in (together, *alone.swapaxes(0, 1)):
            ops.rms_norm(out, fused, weight)
            ops.fused_add_rms_norm(fused, summed, weight)
        assert together.tobytes() == alone.tobytes(), ops.variant


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("op", ["silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"])
def test_every_gate_gives_the_same_bits_in_a_long_row_as_alone(each_isa, op, dtype):
    """A long row goes through another loop than a short one."""
    gates = np.resize(np.arange(1 << 16, dtype=np.uint16), 96 << 10).view(dtype.numpy)
    pairs = np.stack([gates, np.ones_like(gates)])
    for ops in each_isa:
        together, alone = np.empty((2, len(gates)), dtype.numpy)
        getattr(ops, op)(together, pairs.ravel())
        getattr(ops, op)(alone[:, None], pairs.T.copy())
        assert np.array_equal(together.view(np.uint16), alone.view(np.uint16)), ops.variant


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_stores_round_to_nearest_even(each_isa, dtype):
    """One times an fp32 weight is stored as that weight, rounded: at, below and above every tie."""
    numbers = dtype.decode(np.arange(1 << 15, dtype=np.uint16))
    numbers = numbers[np.isfinite(numbers)]
    ties = np.append((numbers[1:] + numbers[:-1]) / 2, dtype.overflow).astype(np.float32)
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    weights = np.concatenate([numbers, ties, *near, [np.inf]]).astype(np.float32)
    weights = np.concatenate([weights, -weights[1:]])
    ones = np.broadcast_to(np.ones(2, dtype.numpy), (len(weights), 2))
    for ops in each_isa:
        stored = ops.moe_combine_result(ones, weights, len(weights), 1).view(np.uint16)
        assert np.array_equal(stored, np.stack([dtype.encode(weights)] * 2, -1)), ops.variant


@pytest.mark.parametrize("levels", [1, 3, 40, 10_000])
def test_topk_is_a_stable_sort_however_many_tie(each_isa, levels):
    """The kernel sorts a shortlist, and falls back when ties make that too long."""
    rng = np.random.default_rng(levels)
    for experts in (1, 7, 16, 31, 33, 64, 65, 100, 256, 1000, 1024):
        logits = rng.integers(0, levels, (12, experts)).astype(np.float32) - levels // 2
        logits[8:][rng.random((4, experts)) < 0.9] = np.nan
        logits[7] = np.sort(logits[7])
        order = np.argsort(-logits, -1, kind="stable")
        for topk in {min(k, experts) for k in (1, 2, 8, 9, 16, 17, 32, 33)}:
            for ops in each_isa:
                assert np.array_equal(ops.moe_fused_topk(logits, topk)[1], order[:, :topk])


def test_a_subnormal_intermediate_is_rounded_as_fp16_would_hold_it(each_isa):
    """Its bound admits any rounding, but the formula does not. A large factor shows every bit."""
    small = np.arange(1, 1025, dtype=np.uint16).view(np.float16)
    large = np.full(1024, 1024, np.float16)
    gates = np.linspace(-20, -13, 1024).astype(np.float16)
    exact_silu = gates.astype(float) / (1 + np.exp(-gates.astype(float)))
    for ops in each_isa:
        rows = np.tile(small, (20, 1))
        normed, gated = np.empty_like(rows), np.empty_like(gates)
        ops.rms_norm(normed, rows, large, 9.0)
        ops.silu_and_mul(gated, np.concatenate([gates, large]))
        assert (normed == (small.astype(float) / 3).astype(np.float16) * large).all(), ops.variant
        assert (gated == exact_silu.astype(np.float16) * large).all(), ops.variant


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_a_norm_rounds_before_the_weight_at_every_magnitude(each_isa, dtype):
    """Only a value that is within fp32's error of a tie may come out otherwise."""
    rng, weight = np.random.default_rng(0), np.full(4096, 1.75, dtype.numpy)
    x = (rng.choice([-1, 1], (32, 4096)) * 2 ** rng.uniform(-22, 6, (32, 4096))).astype(dtype.numpy)
    exact = x.astype(float) / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True) + 1e-6)
    rounded = [(exact * (1 + error)).astype(dtype.numpy) for error in (-(2**-20), 2**-20)]
    low, high = ((each.astype(float) * 1.75).astype(dtype.numpy) for each in rounded)
    for ops in each_isa:
        out = np.empty_like(x)
        ops.rms_norm(out, x, weight, 1e-6)
        assert ((out == low) | (out == high)).all(), ops.variant
