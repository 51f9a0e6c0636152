"""The kernels' own threads, the caller's threads, and forks."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernelproof.numerics.formats import BF16, FP32

from .calls import FORMS, Call, as_bytes


def parallel_call(form, dtype=FP32):
    """Large enough for seven threads, with a number of rows that none of the counts divides."""
    return Call(form, dtype, 97, 1031)


@pytest.mark.parametrize("dtype", [FP32, BF16], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_same_bits_at_any_thread_count(ops, set_threads, form, dtype):
    call = parallel_call(form, dtype)
    set_threads(1)
    alone = call.run(ops)
    call.assert_right(alone)
    for threads in (2, 3, 7):
        set_threads(threads)
        assert as_bytes(call.run(ops)) == as_bytes(alone), threads


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_that_help_each_other_do_each_row_once(ops, set_threads, threads):
    """The call is large enough to be cut into pieces, and adds to the residual in place."""
    set_threads(threads)
    x, residual = np.ones((2, 4099, 1024), np.float32)
    for total in range(2, 12):
        x[:] = 1
        ops.fused_add_rms_norm(x, residual, np.ones(1024, np.float32))
        assert (residual == total).all()


def other_thread_runs_during(function, attempts):
    """With no switch interval, the other thread runs only if this one lets go of the GIL."""
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(attempts):
            function()
            if ran:
                return True
        return False
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.parametrize("form", FORMS)
def test_the_gil_is_released(ops, form):
    call = parallel_call(form)
    keywords, _ = call.place(lambda size, itemsize: np.zeros(size, "u1"))
    assert other_thread_runs_during(lambda: getattr(ops, call.op)(**keywords), 100_000)


def test_a_function_that_keeps_the_gil_is_noticed():
    assert not other_thread_runs_during(lambda: sum(range(1000)), 1000)


def test_callers_threads_do_not_disturb_each_other(ops, ops_for):
    """On a fresh copy of the modules, so that the threads also race to fill the tables."""
    expected = {form: as_bytes(parallel_call(form, BF16).run(ops)) for form in FORMS}
    calls = [[parallel_call(form, BF16) for form in FORMS] for _ in range(4)]
    fresh, together = ops_for.__wrapped__(ops.variant), threading.Barrier(len(calls))

    def run_all(own):
        results = {}
        for form, call in zip(FORMS, own, strict=True):
            together.wait()
            results[form] = as_bytes(call.run(fresh))
        return results

    with ThreadPoolExecutor(len(calls)) as pool:
        assert all(results == expected for results in pool.map(run_all, calls))


@pytest.mark.parametrize("form", FORMS)
def test_a_stack_of_64_kib_is_enough(each_isa, form):
    call = parallel_call(form, BF16)
    least = max(64 << 10, os.sysconf("SC_THREAD_STACK_MIN"))
    previous = threading.stack_size(least)
    try:
        with ThreadPoolExecutor(1) as pool:
            results = list(pool.map(call.run, each_isa))
    finally:
        threading.stack_size(previous)
    for result in results:
        call.assert_right(result)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_threads(ops, set_threads):
    set_threads(2)
    call = parallel_call("rms_norm")
    expected = as_bytes(call.run(ops))
    if (child := os.fork()) == 0:
        try:
            signal.alarm(120)  # the fault is a hang
            os._exit(as_bytes(call.run(ops)) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert as_bytes(call.run(ops)) == expected
