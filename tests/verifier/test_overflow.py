"""A residual that overflows fp16 must be infinite, and may be normalised in either form."""

import numpy as np
import pytest

from kernelproof import testing


def fused(stored=lambda exact: exact, squared="stored", scaled="stored", factor=1):
    def kernel(x, residual, weight, eps):
        exact = x.astype(np.float32) + residual
        with np.errstate(all="ignore"):
            residual[...] = stored(exact)
            sums = {"exact": exact, "stored": residual.astype(np.float32)}
            root = np.sqrt(np.square(sums[squared]).mean(-1, keepdims=True) + np.float32(eps))
            x[...] = sums[scaled] / root * weight * np.where(root > 1000, factor, 1)

    return kernel


def check(kernel):
    [only] = testing.checks("fused_add_rms_norm", only="sum-overflows")
    return only(kernel, arrays="numpy")


@pytest.mark.parametrize("squared", ["stored", "exact"])
@pytest.mark.parametrize("scaled", ["stored", "exact"])
def test_either_form_of_the_sum_may_be_normalised(squared, scaled):
    assert check(fused(squared=squared, scaled=scaled)).status == "GREEN"


def test_a_residual_that_saturates_is_caught():
    with pytest.raises(AssertionError, match=r"residual\[.*\] is -?65504"):
        check(fused(stored=lambda exact: exact.clip(-65_504, 65_504)))


def test_the_rest_of_the_row_is_still_judged():
    with pytest.raises(AssertionError, match=r"input\[[135], "):
        check(fused(squared="exact", scaled="exact", factor=1.01))
