"""Pieces that mutants are made of: arithmetic, right and wrong, and bugs that any op can have."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelproof.numerics.formats import BY_LIBRARY_NAME, Array
from kernelproof.specs.axes import Fault
from kernelproof.specs.spec import Kernel

Rounding = Callable[[Array, Any], Array]


def fp32(array: Array) -> Array:
    return array.astype(np.float32)


def nearest(values: Array, dtype: Any) -> Array:
    return fp32(values.astype(dtype))


def unrounded(values: Array, dtype: Any) -> Array:
    return values


def truncated(values: Array, dtype: Any) -> Array:
    rounded = values.astype(dtype)
    bits = rounded.view(BY_LIBRARY_NAME[rounded.dtype.name].raw)
    return fp32((bits - (np.abs(fp32(rounded)) > np.abs(values))).view(dtype))


def through_fp16(values: Array, dtype: Any) -> Array:
    return nearest(values, np.float16)


def ties_away(values: Array, dtype: Any) -> Array:
    """Adds half a unit and truncates, as hand-written conversions do."""
    even, away = nearest(values, dtype), nearest(np.nextafter(values, values * 2), dtype)
    return np.where(np.abs(away - values) == np.abs(even - values), away, even)


def flushed(values: Array, dtype: Any) -> Array:
    """fp16's subnormals become 0."""
    return nearest(values * ((np.abs(values) >= 2**-14) | (dtype != np.float16)), dtype)


def saturated(values: Array, dtype: Any) -> Array:
    """A finite number that is too large for fp16 becomes its largest, not infinity."""
    is_clamped = np.isfinite(values) & (dtype == np.float16)
    return nearest(np.where(is_clamped, values.clip(-65_504, 65_504), values), dtype)


def truncated_in_tails(values: Array, dtype: Any) -> Array:
    """The scalar loop after the last whole vector converts another way."""
    in_tail = np.arange(values.shape[-1]) >= values.shape[-1] // 8 * 8
    return np.where(in_tail, truncated(values, dtype), nearest(values, dtype))


def fast_exp(x: Array) -> Array:
    """As a GPU computes it: the product is rounded first."""
    power: Array = np.exp2(x * np.float32(1.4426950408889634))
    return power


def pairwise_sum(terms: Array) -> Array:
    total: Array = terms.sum(-1, keepdims=True)
    return total


def serial_sum(terms: Array) -> Array:
    return np.cumsum(terms, -1)[..., -1:]


def sum_in(dtype: Any, terms: Array, lanes: int = 1) -> Array:
    """Each of `lanes` accumulators has the given type, and they are added in fp32."""
    sums = np.zeros((*terms.shape[:-1], lanes), np.float32)
    for start in range(0, terms.shape[-1], lanes):
        part = terms[..., start : start + lanes]
        sums[..., : part.shape[-1]] = nearest(sums[..., : part.shape[-1]] + part, dtype)
    return pairwise_sum(sums)


def _restrided(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    bits = array.view(BY_LIBRARY_NAME[array.dtype.name].raw)  # as_strided cannot take bfloat16
    return as_strided(bits, shape, strides).view(array.dtype)


def leaving(kernel: Kernel, output: int, part: Callable[[Array], Array]) -> Kernel:
    """Leaves a part of an output as it was."""

    def call(*args: Any, **kwargs: Any) -> Any:
        left = part(args[output])
        before = left.copy()
        result = kernel(*args, **kwargs)
        left[...] = before
        return result

    return call


def skipping_last_column(kernel: Kernel) -> Kernel:
    """Unless rows are whole vectors of 8."""
    return leaving(kernel, 0, lambda out: out[..., -1:] if out.shape[-1] % 8 else out[:0])


def within_grid_limit(kernel: Kernel, output: int) -> Kernel:
    return leaving(kernel, output, lambda out: out[65_535:] if out.ndim > 1 else out[:0])


def spoiling(kernel: Kernel, argument: int, part: Callable[[Array], Array]) -> Kernel:
    """Afterwards writes zeros to a part of an argument, or beside it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = kernel(*args, **kwargs)
        part(args[argument])[...] = 0
        return result

    return call


def _rest_of_last_vector(out: Array) -> Array:
    if not out.size:
        return out
    row = out[(-1,) * (out.ndim - 1)]
    return _restrided(row, (-(-len(row) // 8) * 8,), (row.itemsize,))[len(row) :]


def clobbering(kernel: Kernel, argument: int) -> Kernel:
    """Uses an input as scratch."""
    return spoiling(kernel, argument, lambda array: array[..., :1])


def caching(kernel: Kernel, argument: int) -> Kernel:
    """Keeps a copy of an input, and trusts it for as long as its address and shape are the same."""
    kept: dict[Any, Array] = {}

    def remembered(array: Array) -> Array:
        key = (array.ctypes.data, array.shape, array.dtype)
        if key not in kept:
            kept.clear()
            kept[key] = array.copy()
            kept["alive"] = array  # so that no later case gets this address
        return kept[key]

    return editing(argument, remembered)(kernel)


def in_band(kernel: Kernel, wrong: Kernel, axis: int, least: int, most: int) -> Kernel:
    """Is wrong only where an axis of the first argument lies in a band, as one branch of a
    dispatch may be."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return (wrong if least <= args[0].shape[axis] <= most else kernel)(*args, **kwargs)

    return call


def of_rows(right: Kernel) -> dict[str, Kernel]:
    """Bugs for any op that works row by row, and takes its output and then its input."""
    return {
        "skips the tail's last element": skipping_last_column(right),
        "stores whole vectors": spoiling(right, 0, _rest_of_last_vector),
        "stops at the grid limit": within_grid_limit(right, 0),
        "ignores strides": reading_contiguously(1)(right),
    }


def reusing_results(kernel: Kernel) -> Kernel:
    """Returns the same arrays again whenever the shapes allow, to save an allocation."""
    kept: list[Array] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        results = kernel(*args, **kwargs)
        if [array.shape for array in kept] != [array.shape for array in results]:
            kept[:] = results
        for old, new in zip(kept, results, strict=True):
            old[...] = new
        return tuple(kept)

    return call


def editing(argument: str | int, edit: Callable[[Any], Any]) -> Fault:
    """Changes the argument of this name, or in this place, on its way in."""

    def fault(kernel: Kernel) -> Kernel:
        signature = inspect.signature(kernel)
        name = argument if isinstance(argument, str) else [*signature.parameters][argument]

        def call(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            bound.arguments[name] = edit(bound.arguments[name])
            return kernel(*bound.args)

        return call

    return fault


def ignoring(name: str) -> Fault:
    """Takes an optional argument to have its default."""

    def fault(kernel: Kernel) -> Kernel:
        default = inspect.signature(kernel).parameters[name].default
        return editing(name, lambda _: default)(kernel)

    return fault


def misreading(name: str) -> Fault:
    """Converts from the dtype as if it had three bits of precision."""

    def coarse(array: Array) -> Array:
        dtype = BY_LIBRARY_NAME[array.dtype.name]
        lost = dtype.raw.type(max(dtype.precision - 3, 2))
        return np.asarray(array.view(dtype.raw) >> lost << lost).view(array.dtype)

    return editing(name, coarse)


def keeping_16_bits(name: str) -> Fault:
    return editing(name, lambda ids: np.where(ids > 0, ids & 0xFFFF, ids))


def reading_contiguously(argument: str | int) -> Fault:
    """Takes a padded array to be contiguous."""

    def misread(array: Array | None) -> Array | None:
        if array is None or array.ndim < 2 or array.size == 0:
            return array
        if array.strides[-2] <= 0 or array.strides[0] <= 0:
            return array
        steps = np.cumprod([array.itemsize, *array.shape[:0:-1]])[::-1]
        return _restrided(array, array.shape, tuple(steps))

    return editing(argument, misread)


def stopping(name: str, axis: int, length: Callable[[int], int]) -> Fault:
    """Covers only this much of an array's axis. The rest is not written, or is read as 0."""

    def fault(kernel: Kernel) -> Kernel:
        signature = inspect.signature(kernel)

        def call(*args: Any, **kwargs: Any) -> Any:
            array = np.moveaxis(signature.bind(*args, **kwargs).arguments[name], axis, 0)
            rest = array[length(len(array)) :]
            before, rest[...] = rest.copy(), 0
            result = kernel(*args, **kwargs)
            rest[...] = before
            return result

        return call

    return fault


def stopping_short(name: str, axis: int, bands: Mapping[str, range]) -> dict[str, Fault]:
    """For each band of sizes, a kernel that is written for the sizes below it."""
    return {
        word: stopping(name, axis, partial(min, band.start - 1))
        for word, band in bands.items()
        if word
    }
