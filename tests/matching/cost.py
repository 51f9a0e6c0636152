"""Times assert_matches beside its reference in float64, and compares their peak memory.

python tests/matching/cost.py [NAME ...]
"""

import copy
import ctypes
import functools
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from kernelproof.testing import assert_matches


def block():
    layer = torch.nn.TransformerEncoderLayer(
        1024, 16, 4096, 0, "gelu", batch_first=True, norm_first=True
    )
    return layer, [(1, 512, 1024)]


WORKLOADS = {
    "silu(x @ w)": lambda: (lambda x, w: F.silu(x @ w / 45), [(1024, 2048), (2048, 2048)]),
    "block": block,
    "convolution": lambda: (F.conv2d, [(8, 64, 56, 56), (64, 64, 3, 3)]),
    "attention": lambda: (
        functools.partial(F.scaled_dot_product_attention, is_causal=True),
        [(1, 8, 1024, 128)] * 3,
    ),
    "rms_norm": lambda: (
        lambda x, w: x * (x * x).mean(-1, True).add(1e-6).rsqrt() * w,
        [(2048, 4096), (4096,)],
    ),
    "softmax": lambda: (lambda x: x.softmax(-1), [(2048, 4096)]),
    "add": lambda: (torch.add, [(2048, 4096)] * 2),
}


def kilobytes(key):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key))


def measured(call):
    ctypes.CDLL(None).malloc_trim(0)  # so that each starts without the other's pages
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = kilobytes("VmRSS"), time.perf_counter()
    with torch.no_grad():
        call()
    return time.perf_counter() - start, max(kilobytes("VmHWM") - before, 1)


def compare(name, dtype):
    function, shapes = WORKLOADS[name]()
    own, wide = (
        copy.deepcopy(function).to(each) if isinstance(function, torch.nn.Module) else function
        for each in (dtype, torch.float64)
    )
    args = [torch.randn(shape).to(dtype) for shape in shapes]
    calls = (
        lambda: assert_matches(own, own, *args),
        lambda: wide(*(each.double() for each in args)),
        lambda: own(*args),
    )
    rounds = [[measured(call) for call in calls] for _ in range(4)][1:]
    ratio = statistics.median(ours[0] / theirs[0] for ours, theirs, _ in rounds)
    (ours, peak), (theirs, their_peak), (kernel, _) = rounds[-1]
    print(
        f"{name:12} {dtype!s:15} {ratio:5.1f} times: {ours:.2f} s, float64 {theirs:.3f} s, ", end=""
    )
    print(f"kernel {kernel:.3f} s; {peak >> 10} MiB, float64 {their_peak >> 10}")


if __name__ == "__main__":
    for name in sys.argv[1:] or WORKLOADS:
        for dtype in (torch.float32, torch.bfloat16):
            compare(name, dtype)
