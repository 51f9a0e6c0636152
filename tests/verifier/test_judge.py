"""The judge, and the arithmetic that bounds are built from."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof.numerics.expected import Bounded, Exact, accumulated, after_rounding, half_ulp
from kernelproof.numerics.formats import BF16, FLOATS, FP8, FP16, FP32, INT32
from kernelproof.numerics.judge import judge
from kernelproof.specs.faults import truncated
from kernelproof.specs.operand import read

seeded = settings(derandomize=True, deadline=None, max_examples=200)


def judged(got, value, bound, dtype=FP32, slack=1.0):
    due = Bounded(dtype, np.array(value, float), np.array(bound, float))
    return judge("out", dtype.encode(got), due, slack)


def test_an_error_may_reach_its_bound_and_no_more():
    assert not judged([1.25], [1], 0.25).complaint
    over = judged([1, 1.5, 3], [1, 1, 2], [0.25, 0.25, 0.9])
    assert over.complaint.startswith("out[1] is 1.5, expected 1: error 0.5, bound 0.25; 2 of 3")
    assert (over.margin, over.bound, over.share, over.max_abs_diff) == (0.25, 0.25, 2, 1)
    assert not judged([1.5], [1], 0.25, slack=2).complaint


@pytest.mark.parametrize(
    ("got", "value", "passes"),
    [
        (np.nan, 1, False),
        (1, np.nan, False),
        (np.nan, np.nan, True),
        (np.inf, np.inf, True),
        (-np.inf, np.inf, False),
        (np.nan, np.inf, False),
        (65_504, np.inf, False),
        (np.inf, 70_000, True),  # it does round to that
        (65_504, 70_000, False),
        (np.inf, 60_000, False),
        (-np.inf, 70_000, False),
    ],
)
def test_numbers_that_are_not_finite(got, value, passes):
    judgement = judged([got], [value], 32, FP16)
    assert (not judgement.complaint) == (judgement.margin <= 0) == passes
    assert np.isfinite([judgement.margin, judgement.max_abs_diff, judgement.max_rel_diff]).all()


@pytest.mark.parametrize("bound", [np.inf, np.nan])
def test_a_bound_that_is_not_finite_admits_nothing(bound):
    assert judged([2], [1], bound).complaint


def test_exact_means_the_bits_whatever_the_slack():
    zero = judge("out", FP16.encode([-0.0]), Exact(FP16, FP16.encode([0.0])), slack=1e9)
    assert zero.margin > 0
    assert not judge("ids", INT32.encode([3]), Exact(INT32, INT32.encode([3]))).complaint


@pytest.mark.parametrize("dtype", [FP16, BF16], ids=str)
def test_truncation_keeps_within_a_bound_of_two_roundings_but_has_a_bias(dtype):
    value = np.random.default_rng(0).standard_normal((256, 64))
    due = Bounded(dtype, value, 2 * half_ulp(value, dtype), np.abs(value))
    assert abs(judge("out", dtype.encode(value), due).bias) < 0.03
    cut = judge("out", dtype.encode(truncated(value.astype(np.float32), dtype.numpy)), due)
    assert cut.bias == pytest.approx(-0.72, abs=0.02)
    assert "bias toward zero" in cut.complaint
    assert cut.share <= 1 and cut.margin > 0
    few = Bounded(dtype, value[:255], due.bound[:255], due.bias_scale[:255])
    assert judge("out", dtype.encode(value[:255]), few).bias is None


@seeded
@given(st.floats(-60_000, 60_000, width=32), st.floats(0, 8), st.sampled_from(FLOATS))
def test_rounding_anything_within_an_error_stays_within_the_bound(computed, error, dtype):
    for value in (computed - error, computed + error):
        bound = after_rounding(np.array([value]), np.array([error]), dtype)
        assert abs(dtype.round([computed]) - value) <= bound * (1 + 1e-12)


@seeded
@given(st.lists(st.floats(2**-20, 2**20, width=32), min_size=1, max_size=300))
def test_any_sum_in_fp32_is_within_its_accumulated_error(terms):
    exact, single = np.sum(terms), np.float32(terms)
    for total in (single.sum(), np.cumsum(single)[-1], np.cumsum(np.sort(single)[::-1])[-1]):
        assert abs(float(total) - exact) <= accumulated(len(terms)) * exact


def test_bf16_is_rounded_as_ml_dtypes_rounds_it():
    every = np.arange(1 << 16, dtype=np.uint32) << 16
    for low in (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF):
        values = (every | low).view(np.float32)
        with np.errstate(invalid="ignore"):
            theirs = values.astype(ml_dtypes.bfloat16).astype(float)
        np.testing.assert_array_equal(BF16.round(values), theirs)


def test_fp8_holds_numbers_as_any_float_does():
    bits = np.arange(256, dtype=np.uint8)
    np.testing.assert_array_equal(FP8.decode(bits), bits.view(FP8.numpy).astype(float))
    np.testing.assert_array_equal(read(FP8, [0.3, -2.5, 448]).values, [0.3125, -2.5, 448])
    value = np.linspace(-400, 400, 999)
    due = Bounded(FP8, value, after_rounding(value, np.zeros(()), FP8))
    assert not judge("y", FP8.encode(value), due).complaint
    assert judge("y", FP8.encode(value * 0.9), due).complaint


@pytest.mark.parametrize("value", [2**31, -(2.0**40), np.nan])
def test_an_integer_that_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match="int32 cannot hold"):
        read(INT32, [1, value])


def test_a_specs_huge_bound_admits_no_nan():
    expected = Bounded(FP32, np.ones(3), np.full(3, 1e100))
    assert "is nan" in judge("out", FP32.encode([1, np.nan, 1]), expected).complaint
