"""Integer instructions against Python's integers."""

import itertools

import numpy as np
import pytest

from sim.instructions import execute, random_bits

TYPES = {f"{sign}{8 * n}": np.dtype(f"{kind}{n}") for sign, kind in ("si", "uu") for n in (2, 4, 8)}


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each takes the operands and their width. The result wraps.
GENERAL = {
    "add.T d, a, b": lambda a, b, c, n: a + b,
    "sub.T d, a, b": lambda a, b, c, n: a - b,
    "mul.lo.T d, a, b": lambda a, b, c, n: a * b,
    "mul.hi.T d, a, b": lambda a, b, c, n: a * b >> n,
    "mad.lo.T d, a, b, c": lambda a, b, c, n: a * b + c,
    "mad.hi.T d, a, b, c": lambda a, b, c, n: (a * b >> n) + c,
    "div.T d, a, b": lambda a, b, c, n: quotient(a, b),
    "rem.T d, a, b": lambda a, b, c, n: a - quotient(a, b) * b,
    "min.T d, a, b": lambda a, b, c, n: min(a, b),
    "max.T d, a, b": lambda a, b, c, n: max(a, b),
    "sad.T d, a, b, c": lambda a, b, c, n: abs(a - b) + c,
    "shr.T d, a, 5": lambda a, b, c, n: a >> 5,
    "shr.T d, a, 200": lambda a, b, c, n: a >> 200,
    "setp.ge.T p, a, b; selp.T d, b, c, p": lambda a, b, c, n: b if a >= b else c,
    "mov.T d, c; setp.lt.T p, a, b; @!p add.T d, d, a": lambda a, b, c, n: c + a * (a >= b),
}


def parts(word, bits=8, signed=False):
    return np.array([word], "u4").view(f"{'i' if signed else 'u'}{bits // 8}").astype(np.int64)


def joined(values, bits=8):
    return int(values.astype(f"u{bits // 8}").view("u4")[0])


def permuted(a, b, c):
    source, choices = [*parts(a), *parts(b)], [c >> 4 * i & 15 for i in range(4)]
    return joined(np.array([-(source[k & 7] >> 7) if k & 8 else source[k] for k in choices]))


WORDS = {
    "popc.b32 d, a": lambda a, b, c: a.bit_count(),
    "clz.b32 d, a": lambda a, b, c: 32 - a.bit_length(),
    "bfind.u32 d, a": lambda a, b, c: a.bit_length() - 1,
    "brev.b32 d, a": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "shl.b32 d, a, b": lambda a, b, c: a << min(b, 32),
    "bfe.u32 d, a, 27, 9": lambda a, b, c: a >> 27,
    "bfe.s32 d, a, 8, 8": lambda a, b, c: parts(a, signed=True)[1],
    "bfi.b32 d, a, b, 4, 8": lambda a, b, c: b & ~0xFF0 | a << 4 & 0xFF0,
    "shf.l.wrap.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "shf.r.clamp.b32 d, a, b, c": lambda a, b, c: (b << 32 | a) >> min(c, 32),
    "lop3.b32 d, a, b, c, 0x6A": lambda a, b, c: a & b ^ c,
    "prmt.b32 d, a, b, c": permuted,
    "mul24.lo.u32 d, a, b": lambda a, b, c: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "add.cc.u32 d, a, b; addc.u32 d, c, 0": lambda a, b, c: c + (a + b >> 32),
    "sub.cc.u32 d, a, b; subc.u32 d, c, 0": lambda a, b, c: c - (a < b),
    "dp4a.s32.u32 d, a, b, c": lambda a, b, c: parts(a, signed=True) @ parts(b) + c,
    "dp2a.hi.u32.u32 d, a, b, c": lambda a, b, c: parts(a, 16) @ parts(b)[2:] + c,
    "vsub4.u32.u32.u32 d, a, b, c": lambda a, b, c: joined(parts(a) - parts(b)),
    "vabsdiff4.u32.u32.u32.add d, a, b, c": lambda a, b, c: abs(parts(a) - parts(b)).sum() + c,
    "vset4.u32.u32.le d, a, b, c": lambda a, b, c: joined(parts(a) <= parts(b)),
    "vadd2.s32.s32.u32.sat d, a, b, c": lambda a, b, c: joined(
        (parts(a, 16, True) + parts(b, 16)).clip(-32768, 32767), 16
    ),
    "cvt.pack.sat.u8.s32.b32 d, a, b, c": lambda a, b, c: (
        c << 16 | min(a, 255) * (a < 2**31) << 8 | min(b, 255) * (b < 2**31)
    ),
}


def operands(dtype):
    """Every triple of the extremes, then random values of every size. No divisor is 0."""
    limits = np.iinfo(dtype)
    edges = np.array(list(itertools.product([limits.min, limits.max, 0, 1], repeat=3)), dtype)
    shifts = np.random.default_rng(0).integers(0, limits.bits, 600).astype(dtype)
    a, b, c = np.concatenate([edges, (random_bits(dtype, 600, 1) >> shifts).reshape(-1, 3)]).T
    return a.copy(), np.where(b == 0, ~b, b), c.copy()


def check(code, dtype, reference):
    values = operands(dtype)
    expected = [int(x) % 256**dtype.itemsize for x in map(reference, *(v.tolist() for v in values))]
    assert execute(code, f"u{dtype.itemsize}", *values).tolist() == expected


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("code", GENERAL)
def test_every_width(code, name):
    bits = 8 * TYPES[name].itemsize
    check(code.replace("T", name), TYPES[name], lambda *values: GENERAL[code](*values, bits))


@pytest.mark.parametrize("code", WORDS)
def test_words(code):
    check(code, TYPES["u32"], WORDS[code])


@pytest.mark.parametrize(("into", "source"), list(itertools.permutations(TYPES, 2)))
def test_conversion(into, source):
    values, limits = operands(TYPES[source])[0], np.iinfo(TYPES[into])
    wrapped = execute(f"cvt.{into}.{source} d, a", TYPES[into], values)
    assert wrapped.tolist() == values.astype(TYPES[into]).tolist()
    clamped = execute(f"cvt.sat.{into}.{source} d, a", TYPES[into], values)
    assert clamped.tolist() == [min(max(x, limits.min), limits.max) for x in values.tolist()]


def test_arguments_in_registers():
    function = ".func (.reg .b32 r) f(.reg .b32 x, .reg .b32 y) { sub.u32 r, x, y; ret; }"
    values = np.arange(70, dtype=np.int32)
    assert (execute("call (d), f, (a, 9)", "i4", values, declarations=function) == values - 9).all()
