"""Rules for the ops that choose: where the choice is close, each run of the reference makes one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof.numerics.estimate import DEVIATIONS, UNIFORM, Estimate, as_fp32
from kernelproof.numerics.formats import Array
from kernelproof.torch.traced.step import Step, axes_of, rule

CHOOSING = ("max", "min", "topk", "sort", "kthvalue", "median", "nanmedian", "cummax", "cummin")
_TIE_BREAK = 2.0**-40  # of a key, far under fp32's last place


def _monotone(x: Estimate, value: Array, function: Callable[[Array], Array]) -> Array:
    """The error of a function that never falls as an element rises."""
    with np.errstate(invalid="ignore"):
        below, above = function(x.value - x.error), function(x.value + x.error)
        return np.asarray(np.nan_to_num(np.fmax(above - value, value - below)))


@rule("amax amin", rounds=False)
def _extreme(step: Step, x: Estimate, dim: Any = None, keepdim: bool = False) -> Estimate:
    extreme = np.max if step.name.endswith("max") else np.min

    def function(field: Array, reduce: Any = extreme) -> Array:
        return np.asarray(reduce(field, tuple(axes_of(x, dim)), keepdims=keepdim))

    result = replace(x, value=function(x.value), error=None, ratio=None, common=None)
    if x.is_exact or not result.value.size:
        return result
    error = _monotone(x, result.value, function)
    ratio = function(x.error * x.ratio, np.max) / np.where(error > 0, function(x.error, np.max), 1)
    return result.within(error, np.maximum(ratio, 1 / DEVIATIONS).astype(np.float32))


def _keys(step: Step, x: Estimate) -> Array:
    """What this run orders the elements by."""
    is_defined = step.arguments.get("stable") or (
        x.value.dtype.kind != "f" and step.name in ("max", "min")
    )
    if x.is_exact and is_defined:
        return x.value
    step.manner.selections.add(step.name)
    keys = step.manner.nudged(x)
    if not step.manner.nudge or is_defined:
        return keys
    chances = step.manner.chances(np.arange(keys.size)).reshape(keys.shape)
    size = np.where(np.isfinite(keys), np.abs(keys.astype(np.float64)), 0)
    return np.asarray(keys + (size + 1e-60) * chances * _TIE_BREAK)


def _chosen(step: Step, x: Estimate, indices: Array, pick: Callable[[Array, Array], Array]) -> Any:
    values = x.moved(lambda field: pick(field, indices))
    if not x.is_exact and not step.manner.nudge and indices.size:  # another may take its place
        error = _monotone(x, values.value, lambda field: step.run(self=field)[0])
        values = values.within(
            np.maximum(error, values.error), np.maximum(values.ratio, 1 / DEVIATIONS)
        )
    return values, Estimate(indices)


@rule(" ".join(CHOOSING), rounds=False)
def _along_an_axis(step: Step, x: Estimate, *more: Any) -> Any:
    if "dim" not in step.arguments:
        return _extreme(step, x) if step.name in ("max", "min") and not more else NotImplemented
    axis = step.arguments["dim"] if x.value.ndim else 0
    indices = step.run(self=_keys(step, x))[1]
    step.manner.chooses_across_rows |= axis not in (-1, max(x.value.ndim - 1, 0))

    def rows(array: Array) -> Array:
        """With the axis last, also where the op dropped it."""
        array = array if array.ndim == max(x.value.ndim, 1) else np.expand_dims(array, axis)
        return np.moveaxis(array, axis, -1)

    def pick(field: Array, places: Array) -> Array:
        picked = np.take_along_axis(rows(field), rows(places), -1)
        return np.moveaxis(picked, -1, axis).reshape(places.shape)

    if step.name in step.manner.selections and not step.name.startswith("cum"):
        step.manner.chosen.append(indices.copy())
        for hint in step.manner.hints:
            if hint.size == indices.size > 0:
                theirs = rows(hint.reshape(indices.shape))
                is_right = _is_right(
                    step,
                    as_fp32(x).moved(rows)
                    if not x.is_exact
                    else Estimate(rows(x.value).astype(float)),
                    theirs,
                    rows(indices),
                )
                rows(indices)[is_right] = theirs[is_right]
    if not step.arguments.get("sorted", True):
        return x.moved(lambda field: pick(field, indices)), Estimate(indices)
    return _chosen(step, x, indices, pick)


def _is_right(step: Step, x: Estimate, theirs: Array, ours: Array) -> Array:
    """For each row: whether some values within their errors would give a kernel's indices."""
    count = x.value.shape[-1]
    is_valid = ((theirs >= 0) & (theirs < count)).all(-1)
    is_valid &= (np.diff(np.sort(theirs), axis=-1) != 0).all(-1)
    theirs = theirs.clip(0, count - 1).astype(np.int64)
    error = np.zeros(x.value.shape) if x.is_exact else x.error
    falls = step.name == "max" or step.arguments.get("largest") or step.arguments.get("descending")
    value = np.nan_to_num(x.value, nan=1e300, posinf=1e299, neginf=-1e299) * (1 if falls else -1)
    least, most = (np.take_along_axis(value + side * error, theirs, -1) for side in (-1, 1))
    if step.name not in ("max", "min", "topk", "sort"):  # the one at a rank
        low, high = (np.take_along_axis(value + side * error, ours, -1) for side in (-1, 1))
        return np.asarray(is_valid & ((least <= high) & (low <= most)).all(-1))
    if step.arguments.get("sorted", True):
        is_valid &= (least <= np.minimum.accumulate(most, -1)).all(-1)
    left_out = value - error
    np.put_along_axis(left_out, theirs, -np.inf, -1)
    return np.asarray(is_valid & (left_out.max(-1) <= most.min(-1)))


@rule("max_pool2d_with_indices max_pool3d_with_indices", rounds=False)
@rule("adaptive_max_pool2d adaptive_max_pool3d", rounds=False)
def _pool(step: Step, x: Estimate, *_: Any) -> Any:
    rank, step.manner.chooses_across_rows = 2 if "2d" in step.name else 3, True

    def pick(field: Array, places: Array) -> Array:
        planes, flat = (each.reshape(*each.shape[:-rank], -1) for each in (field, places))
        return np.take_along_axis(planes, flat, -1).reshape(places.shape)

    return _chosen(step, x, step.run(self=_keys(step, x))[1], pick)


def scatter_extreme(step: Step, x: Estimate, source: Estimate) -> Estimate:
    both, function = step.scattering(x, source)
    result = replace(both, value=function(both.value), error=None, ratio=None, common=None)
    return (
        result if both.is_exact else result.within(_monotone(both, result.value, function), UNIFORM)
    )


@rule(
    """
    nonzero nonzero_static searchsorted bucketize isin histc signbit count_nonzero equal mode
    _unique2 unique_dim unique_consecutive unique_dim_consecutive
""",
    rounds=False,
)
def _by_keys(step: Step, *arguments: Any) -> Any:
    """These only compare. Floats among their results are elements or counts."""
    given = {name: x for name, x in step.arguments.items() if isinstance(x, Estimate)}
    inexact = [x for x in given.values() if not x.is_exact]
    if step.name == "histc" and (arguments[0].value % 1).any():  # of other floats than ids
        return NotImplemented
    if inexact:
        step.manner.selections.add(step.name)
    result = step.run(**{name: step.manner.nudged(x) for name, x in given.items()})
    results = result if isinstance(result, list) else [result]
    if inexact and step.name != "histc" and getattr(results[0], "dtype", None) == np.float64:
        return NotImplemented
    return result if isinstance(result, bool) else [Estimate(each) for each in results]
