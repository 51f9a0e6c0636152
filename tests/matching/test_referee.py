"""Torch's own kernels and samples referee the rules."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._decomp import decomposition_table

from kernelproof.torch.traced import complex_numbers, formulas, memory, ruling  # noqa: F401
from kernelproof.torch.traced.step import FORMULAS, RULES
from soak import sample_and_whole


@pytest.mark.parametrize("flags", [[], ["--grad"]], ids=str)
@sample_and_whole("sizes", ["--entries=50", "--samples=1"], ["--samples=5"])
def test_torchs_kernels_pass_or_round_within_a_16_bit_op(sizes, flags):
    """In a process of its own, as torch's test package changes torch's settings."""
    command = [sys.executable, Path(__file__).with_name("referee.py"), *sizes, *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    entries = json.loads(done.stdout.splitlines()[-1])["entries"]
    assert entries["passed"] > sum(entries.values()) / 2


def test_every_core_aten_op_has_a_way_through_the_tracer():
    packets = (getattr(torch.ops.aten, name) for name in dir(torch.ops.aten))
    ops = [getattr(each, name) for each in packets for name in getattr(each, "overloads", list)()]
    core = [op for op in ops if torch.Tag.core in op.tags]
    by_name = {*RULES, *FORMULAS, *memory._FILLED, *memory._RANGES, *complex_numbers.MAKERS}
    by_name |= {"_fft_c2r", "_local_scalar_dense", "empty", "empty_strided", "resize_"}
    lacking = [
        op
        for op in core
        if op.overloadpacket.__name__ not in by_name and op not in decomposition_table
        if not (op.is_view or torch.Tag.nondeterministic_seeded in op.tags)
        if not op.__name__.startswith("sym_")
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    ]
    assert len(core) > 180
    assert not lacking
