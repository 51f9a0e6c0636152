"""Floating-point instructions against exact rational arithmetic, bit for bit."""

import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from sim.instructions import execute, random_bits

FLOATS = {"f16": np.float16, "bf16": bfloat16, "f32": np.float32, "f64": np.float64}
INTEGERS = {"s8": np.int8, "u16": np.uint16, "s32": np.int32, "u32": np.uint32, "s64": np.int64}
MODES = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "rcp": lambda a: 1 / a,
}
COUNT = 300


def rounded(exact, name, mode):
    info, size = finfo(FLOATS[name]), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    result = MODES[mode](exact / unit) * unit
    if abs(result) <= Fraction(float(info.max)):
        return float(result)
    overflows = mode in ("rn", "rp" if exact > 0 else "rm")
    return (math.inf if overflows else float(info.max)) * (1 if exact > 0 else -1)


def floats(name, seed):
    """A third from the whole range, a third near 1, and a third short enough to make ties."""
    random, dtype = np.random.default_rng(seed), FLOATS[name]
    values = random_bits(dtype, COUNT, seed)
    values[::3] = random.normal(size=COUNT // 3)
    few_bits = random.integers(-(2**12), 2**12, COUNT // 3)
    values[1::3] = few_bits * 2.0 ** random.integers(-20, 3, COUNT // 3)
    with np.errstate(invalid="ignore"):
        values[~np.isfinite(values) | (values == 0)] = 3
    return values


def exactly(values):
    return [Fraction(value) for value in values.astype(np.float64).tolist()]


@pytest.mark.parametrize(
    ("operation", "mode", "name"),
    [(op, mode, name) for op in OPERATIONS for mode in MODES for name in ("f32", "f64")]
    + [(op, "rn", name) for op in ("add", "sub", "mul", "fma") for name in ("f16", "bf16")],
)
def test_arithmetic(operation, mode, name):
    count = {"fma": 3, "rcp": 1}.get(operation, 2)
    operands = [floats(name, seed) for seed in range(count)]
    code = f"{operation}.{mode}.{name} d, {', '.join('abc'[:count])}"
    exact = map(OPERATIONS[operation], *map(exactly, operands))
    got = execute(code, FLOATS[name], *operands).astype(np.float64)
    assert got.tolist() == [rounded(value, name, mode) for value in exact]


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_pairs_are_two_scalars(name):
    operands = [floats(name, seed) for seed in range(3)]
    pairs = execute(f"fma.rn.{name}x2 d, a, b, c", np.uint32, *(x.view("u4") for x in operands))
    assert pairs.tobytes() == execute(f"fma.rn.{name} d, a, b, c", np.uint16, *operands).tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("into", "source"),
    [(into, source) for into in ("f16", "bf16") for source in ("f32", "f64", "s32")]
    + [("f32", "f64"), ("f32", "s32"), ("f32", "u32"), ("f32", "s64"), ("f64", "s64")],
)
def test_conversion_to_float(into, source, mode):
    if source in FLOATS:
        exact = exactly(values := floats(source, 0))
    else:
        values = random_bits(INTEGERS[source], COUNT, 0)
        values >>= (np.arange(COUNT) % 31).astype(values.dtype)
        exact = map(Fraction, values.tolist())
    got = execute(f"cvt.{mode}.{into}.{source} d, a", FLOATS[into], values).astype(np.float64)
    assert got.tolist() == [rounded(value, into, mode) for value in exact]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("into", INTEGERS)
@pytest.mark.parametrize("source", ["f16", "f32", "f64"])
def test_conversion_to_integer_saturates(source, into, mode):
    values, limits = floats(source, 0), np.iinfo(INTEGERS[into])
    got = execute(f"cvt.{mode}i.{into}.{source} d, a", INTEGERS[into], values)
    whole = map(MODES[mode], exactly(values))
    assert got.tolist() == [min(max(value, limits.min), limits.max) for value in whole]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("add.ftz.f32 d, 0f00000001, 0f00800000", 0x00800000),
        ("mul.ftz.f32 d, 0f80800000, 0.5", 0x80000000),
        ("add.rm.f32 d, 1.0, -1.0", 0x80000000),
        ("add.f32 d, 0f7F800000, 0fFF800000", 0x7FFFFFFF),
        ("add.sat.f32 d, 0f7FC00000, 0.5", 0),
        ("min.f32 d, 0f7FC00000, 2.0", 0x40000000),
        ("min.NaN.f32 d, 0f7FC00000, 2.0", 0x7FFFFFFF),
        ("max.f32 d, 0f80000000, 0.0", 0),
        ("sqrt.rp.f32 d, 2.0", 0x3FB504F4),
        ("sqrt.rz.f32 d, 2.0", 0x3FB504F3),
        ("ex2.approx.f32 d, 0fFF800000", 0),
        ("div.approx.f32 d, 1.0, 0f7F000000", 0),
        ("cvt.rzi.s32.f32 d, 0f7FC00000", 0),
        ("cvt.rni.f32.f32 d, 2.5", 0x40000000),
        ("cvt.rna.tf32.f32 d, 0f3F801000", 0x3F802000),
        ("cvt.rn.relu.f16x2.f32 d, 1.0, -1.0", 0x3C000000),
        ("cvt.rn.satfinite.f16x2.f32 d, 1e9, -1e9", 0x7BFFFBFF),
        ("cvt.rz.bf16x2.f32 d, 0f3F80FFFF, 0fBF80FFFF", 0x3F80BF80),
        ("setp.ltu.f32 p, 0f7FC00000, 0.0; selp.b32 d, 1, 0, p", 1),
        ("setp.ne.f32 p, 0f7FC00000, 0.0; selp.b32 d, 1, 0, p", 0),
    ],
)
def test_special_values(code, expected):
    assert execute(code, np.uint32, np.zeros(1, np.uint32)).tolist() == [expected]


@pytest.mark.parametrize(
    ("opcode", "function", "tolerance"),
    [
        ("ex2", np.exp2, 2**-22),
        ("lg2", np.log2, 2**-22),
        ("rsqrt", lambda x: x**-0.5, 2**-22),
        ("tanh", np.tanh, 2**-11),
    ],
)
def test_approximations_keep_their_documented_error(opcode, function, tolerance):
    values = np.geomspace(1e-4, 100, 5000, dtype=np.float32)
    got = execute(f"{opcode}.approx.f32 d, a", np.float32, values)
    np.testing.assert_allclose(got, function(values.astype(np.float64)), rtol=tolerance * 1.001)
