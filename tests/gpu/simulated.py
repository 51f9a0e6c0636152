"""Calls a test's function in a process whose GPU runtime is the simulator."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import subjects_of
from kernelproof.numerics.formats import DType
from kernelproof.prebuilt.find import staged_targets
from needs import need


def gpu_targets():
    """Parameters for each staged target that can be simulated, and None for a back end without."""
    found = []
    for backend, starts in (("cuda", "sm_"), ("hip", "gfx9")):
        targets = [t for t in staged_targets(backend) if t.manifest.arch.startswith(starts)]
        targets = [
            t for t in targets if t.manifest.arch != "sm_90a"
        ]  # test_hopper_kernels.py has that
        older = [pytest.param(t, id=t.name, marks=pytest.mark.soak) for t in targets[:-1]]
        newest = targets[-1] if targets else None
        found += [*older, pytest.param(newest, id=newest.name if newest else backend)]
    return found


def cuda_target():
    return need(staged_targets("cuda"), "a CUDA compiler")[0]


def simulate(target, function, *arguments):
    """Returns function(kernels, *arguments). It must be defined in a module of `tests`."""
    need(target, "the back end's compiler")
    (subject,) = subjects_of([target], Choice(on="sim"))
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-c", "from gpu.simulated import serve; serve()"],
        input=pickle.dumps((subject, function.__module__, function.__name__, arguments)),
        env=os.environ | subject.environment | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def serve():
    subject, module, name, arguments = pickle.load(sys.stdin.buffer)
    function = getattr(__import__(module.removeprefix("tests."), fromlist=[name]), name)
    pickle.dump(function(Kernels(subject.open(0)), *arguments), sys.stdout.buffer)


class Kernels:
    def __init__(self, impl):
        self.impl, self.gpu, self.functions = impl, impl.device, impl.functions

    def array(self, dtype: DType, values, offset=0):
        """On the device, `offset` elements after an aligned address."""
        bits = np.ascontiguousarray(dtype.encode(values))
        allocation = self.gpu.allocate(bits.nbytes + offset * dtype.itemsize + 1)
        allocation.write(offset * dtype.itemsize, bits.reshape(-1).view(np.uint8))
        strides = tuple(step // dtype.itemsize for step in bits.strides)
        return allocation.array(offset * dtype.itemsize, dtype, bits.shape, strides)

    def zeros(self, dtype, *shape):
        return self.array(dtype, np.zeros(shape, np.float32))

    def bits(self, array):
        return self.gpu.fetch(array)[1]

    def call(self, op, *arguments, **keywords):
        result = self.gpu.run(lambda: self.functions[op](*arguments, **keywords))
        assert not self.gpu.take_findings()
        return result

    def launches(self, op, *arguments, **keywords):
        self.gpu.take_launches()
        self.call(op, *arguments, **keywords)
        return self.gpu.take_launches()
