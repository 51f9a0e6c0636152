"""Holds torch's own CPU kernels to their traced selves, on the samples of torch's OpInfo entries.

python tests/matching/referee.py [--entries N] [--samples N] [--grad] [NAME ...]

Exits 1 if one fails.
"""

import argparse
import itertools
import json
import random
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from kernelproof.errors import UsageError
from kernelproof.testing import Inconclusive, assert_matches

DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# The worst first. An inexact kernel is out of bounds, where torch's own fp32 one is within them.
OUTCOMES = ("failed", "inexact", "inconclusive", "passed")
# as_strided's samples read memory beyond their tensors, which here is a guard band.
ENTRIES = {entry.full_name: entry for entry in op_db if "as_strided" not in entry.full_name}


def widened(call, dtype):
    """The same op in fp32, with its results rounded once."""

    def wide(x):
        if isinstance(x, torch.Tensor):
            return x.float() if x.dtype == dtype else x
        return torch.float32 if x is dtype else x

    def kernel(*given):
        like, own = call(*tree_map(copy, given)), tree_map(wide, given)
        found = call(*own)
        for target, source in zip(tree_leaves(given), tree_leaves(own), strict=True):
            is_widened = source is not target and isinstance(source, torch.Tensor)
            if is_widened and not source.allclose(target.float(), 0, 0, equal_nan=True):
                target.copy_(source)  # a batch norm writes its statistics
        return tree_map(lambda x, y: x.to(y.dtype), found, like)

    return kernel


def is_inexact(row):
    return "torch's own" in row.detail


def copy(x):
    return x.detach().clone() if isinstance(x, torch.Tensor) else x


def outcome_of(entry, dtype, sample, grad):
    """One of OUTCOMES, and why. None if torch cannot make the call."""

    def call(first, args, kwargs):
        return entry(first, *args, **kwargs)

    arguments = sample.input, sample.args, sample.kwargs
    try:
        call(*tree_map(copy, arguments))
    except (AssertionError, RuntimeError, TypeError, ValueError, IndexError):
        return None
    try:
        row = assert_matches(call, call, *arguments, grad=grad)
        if is_inexact(row) and is_inexact(
            assert_matches(widened(call, dtype), call, *arguments, grad=grad)
        ):
            return "failed", "torch's fp32 kernel is out of bounds too"
    except AssertionError as failure:
        return "failed", " ".join(str(failure).split())
    except (Inconclusive, UsageError) as why:
        return "inconclusive", str(why)
    return "inexact" if is_inexact(row) else "passed", row.detail


def outcomes(name, count, grad=False):
    """For each dtype and sample."""
    entry = ENTRIES[name]
    dtypes = entry.supported_backward_dtypes("cpu") if grad else entry.supported_dtypes("cpu")
    for dtype in (each for each in DTYPES if each in dtypes):
        torch.manual_seed(0)
        samples = list(itertools.islice(entry.sample_inputs("cpu", dtype, requires_grad=grad), 200))
        for sample in samples[:: max(len(samples) // count, 1)]:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if found := outcome_of(entry, dtype, sample, grad):
                    yield dtype, *found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    parser.add_argument("--samples", type=int, default=200, help="about so many for each dtype")
    parser.add_argument("--entries", type=int, help="a seeded sample of so many")
    parser.add_argument("--grad", action="store_true")
    args = parser.parse_args()
    entries, calls = Counter(), Counter()
    for name in random.Random(0).sample(args.names, args.entries or len(args.names)):
        found = sorted(
            outcomes(name, args.samples, args.grad), key=lambda it: OUTCOMES.index(it[1])
        )
        own = Counter(outcome for _, outcome, _ in found)
        calls += own
        for dtype, outcome, why in found[:1]:
            entries[outcome] += 1
            if outcome != "passed":
                print(f"{name}: {dict(own)} {dtype} {why[:300]}", flush=True)
    print(json.dumps({"entries": entries, "calls": calls}))
    return bool(calls["failed"])


if __name__ == "__main__":
    sys.exit(main())
