"""Rules for the ops that only make, pick and arrange elements."""

from typing import Any

import numpy as np

from kernelproof.numerics.estimate import Estimate, as_fp32, merged
from kernelproof.numerics.formats import Array
from kernelproof.torch.traced.reductions import scatter_add
from kernelproof.torch.traced.selections import scatter_extreme
from kernelproof.torch.traced.step import Step, rule

_DATA = ("self", "tensors", "src", "source", "values", "value", "weight", "grad_output", "input")

MOVING = """
    clone cat stack flip roll repeat tril triu take gather index index_select embedding
    _unsafe_index masked_select masked_scatter index_copy index_fill fill constant_pad_nd im2col
    select_scatter slice_scatter diagonal_scatter as_strided_scatter diag_embed pixel_shuffle
    pixel_unshuffle channel_shuffle select_backward slice_backward diagonal_backward
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
    replication_pad3d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
    max_unpool2d max_unpool3d
"""


@rule(MOVING, rounds=False)
def _move(step: Step, *_: Any) -> Estimate:
    data = {name: given for name, given in step.arguments.items() if name in _DATA}
    listed = [x for given in data.values() for x in (given if isinstance(given, list) else [given])]
    dtype = step.dtypes[0]
    operands = [step.cast(x if isinstance(x, Estimate) else _number(x), dtype) for x in listed]

    def move(*fields: Array) -> Array:
        arrays: dict[str, Any] = {}
        left = iter(fields)
        for name, given in data.items():
            if isinstance(given, list):
                arrays[name] = [next(left) for _ in given]
            else:
                arrays[name] = next(left) if isinstance(given, Estimate) else next(left).item()
        return np.asarray(step.run(**arrays))

    return merged(move, operands)


def _number(given: Any) -> Estimate:
    return (
        as_fp32(given)
        if isinstance(given, float)
        else Estimate(np.asarray(given), is_constant=True)
    )


@rule("index_put _unsafe_index_put", rounds=False)
def _index_put(step: Step, x: Estimate, indices: Any, values: Estimate, accumulate: bool) -> Any:
    return scatter_add(step, x) if accumulate else _move(step)


@rule("scatter", rounds=False)
def _scatter(step: Step, *_: Any) -> Any:
    return NotImplemented if "reduce" in step.arguments else _move(step)


@rule("scatter_reduce index_reduce", rounds=False)
def _scatter_reduce(
    step: Step, x: Estimate, dim: int, index: Any, source: Estimate, how: str, _: bool
) -> Any:
    if how not in ("amax", "amin"):
        return NotImplemented
    return scatter_extreme(step, x, source)
