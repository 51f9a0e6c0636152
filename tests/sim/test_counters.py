"""Counters equal what can be worked out by hand."""

import numpy as np
import pytest

from kernelproof.sim import launch
from sim.tools import kernels, line_of, ptx_kernel


def run(kernel, grid, threads, *arguments):
    return kernels("traffic").launch(kernel, grid, threads, np.zeros(4096, np.float32), *arguments)


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (1, 4), (2, 8), (8, 32), (100, 32)])
def test_sectors(stride, sectors):
    counted = run("gather", 3, 32, np.zeros(4096, np.float32), stride)
    assert (counted.sectors_read, counted.distinct_sectors_read) == (3 * sectors, sectors)
    assert (counted.sectors_written, counted.distinct_sectors_written) == (12, 12)
    (load,) = [site for site in counted.sites if site.sectors_read]
    assert (load.source, load.executed, load.width) == (line_of("traffic", "gather"), 3, 4)


def test_widths():
    counted = run("copy_wide", 1, 40, np.zeros(160, np.float32))
    assert (counted.load_widths, counted.store_widths) == ({16: 40}, {16: 40})
    assert counted.sectors_read == 20


@pytest.mark.parametrize(("stride", "passes"), [(0, 1), (1, 1), (2, 2), (32, 32), (33, 1)])
def test_bank_conflicts(stride, passes):
    assert run("through_banks", 1, 32, stride).bank_conflicts == 2 * (passes - 1)


def test_instructions_count_once_for_each_warp():
    loop = ".reg .b32 i; .reg .pred p; mov.b32 i, 0; L: add.u32 i, i, 1; setp.lt.u32 p, i, 10;"
    assert launch(ptx_kernel(loop + "@p bra L;"), "k", 5, 33).instructions == 5 * 2 * (1 + 30 + 1)


def test_registers_and_spills():
    lean, spilling = run("through_banks", 1, 1, 1).resources(), run("spills", 1, 1).resources()
    assert (lean.spill_stores, spilling.registers) == (0, 32)
    assert lean.registers < 32
    assert spilling.spill_stores >= 4 * (60 - 32)
