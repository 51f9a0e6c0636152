"""How fast the simulator runs the staged CUDA kernels: `python tests/sim/benchmark.py`.

Every check is on. The figure is warp instructions for each second of CPU time on one host thread,
the best of five calls. Exits 1 if a norm or an activation falls below the target.
"""

import os
import sys
import time

import numpy as np

from kernelproof.impls.gpu import GpuModules
from kernelproof.numerics.formats import BF16, FP16, FP32
from kernelproof.prebuilt.find import find_target
from kernelproof.sim import control

TARGET = 15e6
ONE_THREAD = {"KERNELPROOF_SIM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # numpy's would spin
ROWS, HIDDEN, INTERMEDIATE = 256, 4096, 14336
ROW, GATED, HEADS = (ROWS, HIDDEN), (ROWS, INTERMEDIATE), (1, 512, 4, 128)
SHAPES = {
    "rms_norm": [ROW, ROW, (HIDDEN,)],
    "fused_add_rms_norm": [ROW, ROW, (HIDDEN,)],
    "silu_and_mul": [GATED, (ROWS, 2 * INTERMEDIATE)],
    "gelu_and_mul": [GATED, (ROWS, 2 * INTERMEDIATE)],
    "gelu_tanh_and_mul": [GATED, (ROWS, 2 * INTERMEDIATE)],
    "attention": [HEADS] * 4,
}


def on_device(gpu, shape, dtype):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    bits, allocation = dtype.encode(values), gpu.allocate(values.size * dtype.itemsize)
    allocation.write(0, bits)
    return allocation.array(0, dtype, shape, tuple(s // values.itemsize for s in values.strides))


def rate(gpu, function, arguments):
    start = time.process_time()
    gpu.run(lambda: function(*arguments))
    seconds = time.process_time() - start
    assert gpu.take_findings() == []
    return sum(launch.instructions for launch in gpu.take_launches()) / seconds


def main():
    subject = GpuModules(find_target("cuda"), (), is_simulated=True)
    if not control.active():
        variables = os.environ | subject.environment | ONE_THREAD
        os.execve(sys.executable, [sys.executable, *sys.argv], variables)

    impl, dtypes, too_slow = subject.open(0), (FP16, BF16, FP32), False
    print(f"{'million instructions a second':30}", *(f"{dtype.name:>6}" for dtype in dtypes))
    for op, shapes in SHAPES.items():
        rates = []
        for dtype in dtypes:
            arguments = [on_device(impl.device, shape, dtype) for shape in shapes]
            rates.append(max(rate(impl.device, impl.functions[op], arguments) for _ in range(5)))
        print(f"{op:30}", *(f"{each / 1e6:6.0f}" for each in rates), flush=True)
        too_slow |= op != "attention" and min(rates) < TARGET
    return too_slow


if __name__ == "__main__":
    sys.exit(main())
