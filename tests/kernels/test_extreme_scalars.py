"""Scales, sinks and eps at the ends of fp32."""

from functools import partial

import numpy as np
import pytest

from extreme_scalars import check_attention, check_norms


def call(ops, op, *arguments, **keywords):
    arrays = []

    def place(value):
        if not isinstance(value, tuple):
            return value
        arrays.append(np.array(value[1], value[0].numpy))
        return arrays[-1]

    getattr(ops, op)(*[place(v) for v in arguments], **{n: place(v) for n, v in keywords.items()})
    return [array.astype(np.float64) for array in arrays]


@pytest.mark.parametrize("check", [check_attention, check_norms])
def test_the_result_is_the_formulas(each_isa, check):
    for ops in each_isa:
        check(partial(call, ops))


@pytest.mark.parametrize("scale", [3.5e38, -np.inf, np.nan])
def test_a_scale_beyond_fp32_is_refused(ops, scale):
    out, q = np.ones((2, 1, 1, 1, 8), np.float32)
    with pytest.raises(ValueError, match=r"attention: scale is .*, expected a finite fp32 number"):
        ops.attention(out, q, q, q, scale)
