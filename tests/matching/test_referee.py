"""Torch's own kernels and samples referee the rules."""

from collections import Counter

import torch
from torch._decomp import decomposition_table

from kernelproof.torch.traced import complex_numbers, memory
from kernelproof.torch.traced.step import FORMULAS, RULES
from matching.referee import ENTRIES, outcomes
from soak import sample_and_whole, sample_of


@sample_and_whole("sizes", (40, 2), (len(ENTRIES), 10))
def test_torchs_kernels_pass_or_round_within_a_16_bit_op(sizes):
    entries, samples = sizes
    passed = 0
    for name in sample_of(ENTRIES, entries):
        found = list(outcomes(name, samples)) + list(outcomes(name, 1, grad=True))
        for dtype, outcome, why in found:
            assert outcome != "failed", f"{name} in {dtype}: {why}"
            assert outcome != "inexact" or dtype != torch.float32, name
        passed += Counter(outcome for _, outcome, _ in found)["passed"] > len(found) / 2
    assert passed > entries * 0.6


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
