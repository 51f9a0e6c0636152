"""Verifies a sample of every op's small cases, in whatever interpreter runs this file.

One process and no reports, since under an emulator each import costs seconds.
"""

import argparse
import ctypes
import json
import math
import platform
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.device.gpu import SETTINGS
from kernelproof.impls.cpu import CpuModules
from kernelproof.prebuilt.target import Target
from kernelproof.verify.select import Selection, select
from kernelproof.verify.trial import run_trial

GUARD_BYTES = 256


def sample(cases, count, elements, dtype):
    """The same random choice among the small cases on every run."""
    small = [
        case
        for case in cases
        if "quick" in case.suites and math.prod(filter(None, case.shape)) <= elements
        if dtype in (None, case.dtype.name)
    ]
    order = np.random.default_rng(0).permutation(len(small))
    return [small[index] for index in order[:count]]


def extent(array):
    steps = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(min(step, 0) for step in steps)
    return start, sum(map(abs, steps)) + array.itemsize


def with_poisoned_guards(function):
    """The verifier maps its buffers itself, so AddressSanitizer must be told where each ends."""
    process = ctypes.CDLL(None)

    def tell(name, regions):
        for start, size in regions:
            process[f"__asan_{name}_memory_region"](ctypes.c_void_p(start), ctypes.c_size_t(size))

    def call(*args, **kwargs):
        arguments = (*args, *kwargs.values())
        arrays = [extent(a) for a in arguments if isinstance(a, np.ndarray) and a.size]
        guards = [(start - GUARD_BYTES, GUARD_BYTES) for start, _ in arrays]
        guards += [(start + size, GUARD_BYTES) for start, size in arrays]
        tell("poison", guards)
        tell("unpoison", arrays)
        try:
            return function(*args, **kwargs)
        finally:
            tell("unpoison", guards)

    return call


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path)
    parser.add_argument("--count", type=int, required=True, help="of cases for each op")
    parser.add_argument("--elements", type=int, required=True, help="at most, in a case's shape")
    parser.add_argument("--dtype")
    parser.add_argument("--poison", action="store_true")
    parser.add_argument("--combinations", action="store_true", help="of the axes, too")
    args = parser.parse_args()

    impl = CpuModules(Target.at(args.target).check()).open(0)
    if args.poison:
        functions = {op: with_poisoned_guards(f) for op, f in impl.functions.items()}
        impl = replace(impl, functions=functions)

    verdicts, whole_suite = [], []
    if args.combinations:
        whole_suite = [case for case in select(Selection()) if case.setting not in SETTINGS]
    for op, spec in all_specs().items():
        if op not in impl.functions:
            continue
        cases = [case for case in whole_suite if case.op == op] if whole_suite else spec.cases()
        for case in sample(cases, args.count, args.elements, args.dtype):
            print(case.name, file=sys.stderr, flush=True)  # the last one names a crash
            verdict = run_trial(spec, case, impl)
            verdicts.append([op, case.name, str(verdict.status), verdict.detail])
    print(json.dumps({"cpu": platform.machine(), "isa": impl.extra["isa"], "verdicts": verdicts}))


if __name__ == "__main__":
    main()
