"""Scales, sinks and eps at the ends of fp32."""

import pytest

import extreme_scalars
from gpu.simulated import gpu_targets, simulate


def count_checked_calls(k, check):
    calls = []

    def call(op, *arguments, **keywords):
        arrays = []

        def place(value):
            if not isinstance(value, tuple):
                return value
            arrays.append(k.array(*value))
            return arrays[-1]

        k.call(op, *[place(v) for v in arguments], **{n: place(v) for n, v in keywords.items()})
        calls.append(op)
        return [array.element.decode(k.bits(array)) for array in arrays]

    getattr(extreme_scalars, check)(call)
    return len(calls)


@pytest.mark.parametrize("target", gpu_targets())
@pytest.mark.parametrize(("check", "calls"), [("check_attention", 132), ("check_norms", 24)])
def test_the_result_is_the_formulas(target, check, calls):
    assert simulate(target, count_checked_calls, check) == calls
