"""A context takes hundreds of megabytes, so work on one GPU must make none on another."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

import numpy as np

from gpu.simulated import Kernels, cuda_target, simulate
from kernelproof.device.array import calling_from
from kernelproof.device.gpu import Gpu
from kernelproof.impls.base import Impl
from kernelproof.impls.gpu import GpuModules
from kernelproof.numerics.formats import FP32
from kernelproof.sim import preload
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.select import Selection, select_each
from kernelproof.verify.trial import run_trial


def devices_with_context(runtime):
    found = c_void_p()
    name = b"cuDevicePrimaryCtxGetState"
    runtime.call("GetDriverEntryPointByVersion", name, byref(found), 12000, c_uint64(0), None)
    get_state = ctypes.CFUNCTYPE(c_int, c_int, c_void_p, c_void_p)(found.value)
    active = [c_int(), c_int()]
    assert not any(get_state(n, byref(c_uint()), byref(active[n])) for n in (0, 1))
    return [n for n in (0, 1) if active[n].value]


def call_on_device_1(kernels, from_new_thread):
    runtime = kernels.gpu.runtime
    runtime.call("DeviceReset")  # of device 0, which the test's own set-up selected
    runtime.call("SetDevice", 1)
    second = Kernels(Impl(Gpu(runtime, 1), "simulator", kernels.functions))
    out, x = second.zeros(FP32, 1, 8), second.array(FP32, np.full((1, 8), 3.0))
    weight = second.array(FP32, np.full(8, 2.0))

    def call():
        with calling_from(second.gpu):
            for _ in range(2):
                second.functions["rms_norm"](out, x, weight, 0.0)
        return runtime.current_device()

    with ThreadPoolExecutor() as threads:
        current = threads.submit(call).result() if from_new_thread else call()
    return current, FP32.decode(second.bits(out)).round(3).tolist(), devices_with_context(runtime)


def test_a_thread_that_chose_no_device_is_left_so_and_gets_no_context_on_device_0():
    assert simulate(cuda_target(), call_on_device_1, True) == (0, [[2.0] * 8], [1])


def test_a_thread_that_chose_the_device():
    assert simulate(cuda_target(), call_on_device_1, False) == (1, [[2.0] * 8], [1])


def run_cases_on_device_1(target):

    subject = GpuModules(target, (1,))
    impl = subject.open(1)
    [quick] = select_each([subject], Selection())
    cases = [c for c in quick if c.name.startswith("rms_norm/plain/fp16")]
    statuses = {str(run_trial(spec_of(case), case, impl).status) for case in cases}
    print(sorted(statuses), devices_with_context(impl.device.runtime))


def test_the_verifier_makes_none_on_a_device_that_it_was_not_given(pytestconfig):

    code = "from gpu.test_contexts import *; run_cases_on_device_1(cuda_target())"
    printed = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=pytestconfig.rootpath / "tests",
        env=os.environ | preload.environment(preload.CUDA_RUNTIMES),
        text=True,
    )
    assert printed == "['GREEN', 'SKIPPED'] [1]\n"  # the skipped case needs a second device
