"""Hard inputs for matrix instructions, and MMA-Sim's published models to hold the results to."""

import importlib
import importlib.util

import ml_dtypes
import numpy as np

from needs import need


def model(vendor):
    need(importlib.util.find_spec("mmasim"), "mmasim")
    return importlib.import_module(f"mmasim.{vendor}.sim")


def values(random, dtype, *shape):
    """Of a narrow range or a wide one, anywhere among the type's exponents, or just any bits."""
    about, style = ml_dtypes.finfo(dtype), random.integers(6)
    if style == 0:
        bits = random.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8)
        return bits.view(dtype)[..., 0]
    if style == 1:  # whose sum is as large as can be
        return np.full(shape, 2 - float(about.eps)).astype(dtype)
    centre = 0 if style < 4 else random.integers(about.minexp - about.nmant, about.maxexp)
    exponents = centre + random.integers(0, random.choice([1, 6, 30]), shape) * -1
    drawn = np.ldexp(random.normal(size=shape), exponents) * (random.random(shape) > 0.1)
    return np.clip(drawn, float(about.min), float(about.max)).astype(dtype)


def expected(instruction, a, b, c):
    """For stacks of matrices."""
    torch = importlib.import_module("torch")

    def tensor(array):
        bits = torch.from_numpy(np.ascontiguousarray(array).view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))

    rows, columns = np.broadcast_arrays(a[:, :, None, :], b.swapaxes(1, 2)[:, None])
    return instruction.dpa(tensor(rows), tensor(columns), tensor(c)).numpy()


def assert_same_bits(found, due):
    np.testing.assert_array_equal(found, due)
    np.testing.assert_array_equal(np.signbit(found[due == 0]), np.signbit(due[due == 0]))
