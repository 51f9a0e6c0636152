"""Unusual but correct kernels give the right answer. `launch` raises on any finding."""

import math

import numpy as np
import pytest

from kernelproof.sim import Module, Uninitialised
from sim.tools import kernels


@pytest.fixture(params=["optimised", "debug"])
def module(request: pytest.FixtureRequest) -> Module:
    """A debug build keeps every call, and every variable in local memory."""
    return kernels("correct", *["-G"] * (request.param == "debug"))


def test_equal_writes_are_no_race(module: Module) -> None:
    out = np.empty(1, np.int32)
    module.launch("equal_writes", 3, 96, Uninitialised(out))
    assert out[0] == 7


def test_undefined_values_may_be_discarded() -> None:
    out = np.empty(1, np.int32)
    values = np.arange(11, dtype=np.int32)
    kernels("correct").launch("undefined_then_discarded", 1, 32, Uninitialised(out), values, 11)
    assert out[0] == 55


def test_threads_may_return_before_a_barrier(module: Module) -> None:
    out = np.empty(45, np.int32)
    module.launch("early_return", 1, 128, Uninitialised(out), 45)
    assert out.tolist() == list(reversed(range(45)))


def test_blocks_may_share_a_word(module: Module) -> None:
    out = np.empty((64, 5), np.uint8)
    module.launch("interleaved_bytes", 5, 64, Uninitialised(out))
    assert (out == np.arange(5)).all()


def test_a_block_may_take_over_through_a_fence(module: Module) -> None:
    partial = np.empty(9000, np.int32)
    module.launch("last_block_sums", 9000, 1, Uninitialised(partial), np.zeros(1, np.uint32))
    assert partial[0] == sum(range(9000))


def test_lanes_of_one_warp_may_wait_for_each_other(module: Module) -> None:
    total = np.zeros(1, np.int32)
    module.launch("spin_lock", 3, 64, total, np.zeros(1, np.int32))
    assert total[0] == 192


def test_named_barriers_order_their_warps(module: Module) -> None:
    out = np.empty(32, np.int32)
    module.launch("producer_and_consumer", 1, 64, Uninitialised(out))
    assert out.tolist() == list(range(32, 64))


def test_lanes_reconverge_after_a_loop(module: Module) -> None:
    def steps_from(n: int) -> int:
        return 0 if n == 1 else 1 + steps_from(3 * n + 1 if n % 2 else n // 2)

    steps, together = np.empty(40, np.int32), np.empty(40, np.uint32)
    module.launch("reconverges", 1, 40, steps, together)
    assert steps.tolist() == [steps_from(n) for n in range(1, 41)]
    assert together.tolist() == [0xFFFFFFFF] * 32 + [0xFF] * 8


def test_collectives(module: Module) -> None:
    values = np.random.default_rng(1).integers(-100, 100, 64, dtype=np.int32)
    out = np.empty((8, 64), np.int32)
    module.launch("collectives", 1, 64, Uninitialised(out), values)
    for t, value in enumerate(values):
        warp = values[t // 32 * 32 :][:32]
        bits = (1 << np.arange(32)).astype(np.int32)
        assert out[:, t].tolist() == [
            bits[warp & 1 == 1].sum(),
            bits[warp & 3 == value & 3].sum(),
            warp.min(),
            values[t - 3] if t % 8 >= 3 else value,
            values[t // 16 * 16 + 5],
            (values > 0).sum(),
            values[t // 4 * 4 :][:4].sum(),
            (warp > -90).all() + 2 * (warp > 95).any(),
        ]


def test_direct_and_indirect_calls(module: Module) -> None:
    out = np.empty(48)
    module.launch("calls", 1, 48, Uninitialised(out))
    assert out.tolist() == [(t - 1000) * [2, -10, -200][t % 3] for t in range(48)]


def test_recursion(module: Module) -> None:
    out = np.empty((2, 40), np.int32)
    module.launch("recursion", 2, 40, Uninitialised(out))
    assert (out == np.resize([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55], 40)).all()


@pytest.mark.parametrize("threads", [32, 64])
def test_threads_may_wait_for_a_volatile_flag(module: Module, threads: int) -> None:
    out = np.empty(threads, np.int32)
    module.launch("volatile_flag", 1, threads, Uninitialised(out))
    assert (out == 9).all()


def test_one_access_may_reach_three_spaces(module: Module) -> None:
    out = np.empty(32, np.int32)
    module.launch("generic_pointers", 1, 32, out, Uninitialised(np.empty(32, np.int32)))
    assert out.tolist() == [t + 100 * (t % 3) for t in range(32)]


def test_atomics_from_many_blocks(module: Module) -> None:
    values = np.random.default_rng(2).integers(-100, 100, 80_037, dtype=np.int32)
    whole, wide, real = np.zeros(5, np.int32), np.zeros(1, np.uint64), np.zeros(1, np.float32)
    module.launch("atomics", 80_037 // 9, 9, whole, wide, real, values)
    xor = np.bitwise_xor.reduce(values)
    assert whole.tolist() == [values.sum(), values.min(), values.max(), xor, 37]
    assert (wide[0], real[0]) == (int(np.abs(values).sum()) << 30, values.sum())


def test_the_math_library_keeps_its_accuracy(module: Module) -> None:
    """NVIDIA's routines lean on rounding modes, approximations, carries and tables."""
    x = (np.random.default_rng(3).normal(size=256) * 3).astype(np.float32)
    single, double = np.empty((7, 256), np.float32), np.empty((7, 256))
    module.launch("math_library", 1, 256, single, double, x)
    y, size = x.astype(np.float64), np.abs(x.astype(np.float64))
    erf = [math.erf(value) for value in y]
    exact = [np.exp(y), erf, np.tanh(y), np.log(size), np.sin(y * 2**40), size**2.5, size**-0.5]
    np.testing.assert_allclose(single, exact, rtol=2 * 2**-23)
    np.testing.assert_allclose(double, exact, rtol=3 * 2**-52)
