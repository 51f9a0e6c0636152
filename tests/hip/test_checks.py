"""Each check has a kernel that trips it, and a corrected twin that does not."""

import numpy as np
import pytest

from hip.tools import CHIPS, kernels, line_of
from kernelproof.sim import KernelFaultError, Uninitialised
from sim import turns

# The kind of each kernel's finding, and some of its words.
TWINS = {
    "past_the_end": ("out-of-bounds", "a global read of 4 bytes"),
    "scalar_past_the_end": ("out-of-bounds", "past the end of an allocation"),
    "past_shared_memory": ("out-of-bounds", "a shared write of 4 bytes"),
    "past_local_memory": ("out-of-bounds", "a local read of 4 bytes"),
    "misaligned_atomic": ("misaligned", "is not aligned to 4 bytes"),
    "unwritten_output": ("uninitialised", "uninitialised global memory"),
    "unwritten_shared_memory": ("uninitialised", "uninitialised shared memory"),
    "unwritten_half": ("uninitialised", "is stored to global memory"),
    "branch_on_unwritten": ("uninitialised", "decides a branch"),
    "race_between_waves": ("shared-race", "is not synchronised"),
    "race_within_a_store": ("shared-race", "the write by thread (0, 0, 0)"),
    "blocks_write_one_place": ("global-race", "the write by block (0, 0, 0)"),
    "wave_avoids_barrier": ("barrier-divergence", "went past this barrier"),
    "lanes_avoid_barrier": ("barrier-divergence", "went past this barrier"),
    "different_barriers": ("barrier-divergence", "does not reach this barrier"),
    "global_load_not_awaited": ("load-not-awaited", "is read before s_waitcnt vmcnt"),
    "shared_load_not_awaited": ("load-not-awaited", "before s_waitcnt lgkmcnt"),
    "scalar_load_not_awaited": ("load-not-awaited", "is read before s_waitcnt lgkmcnt"),
    "copy_not_awaited": ("async-copy-not-awaited", "has waited for its asynchronous copy"),
    "trap": ("trap", "the kernel trapped"),
    "unknown_opcode": ("unsupported", "lacks the instruction v_cubeid_f32"),
    "unknown_modifier": ("unsupported", "lacks the modifier clamp on v_mad_u32_u24"),
}
EITHER_OF_TWO_LINES = {"race_between_waves"}


def run(chip, name, faulty):
    out = np.zeros(128, np.int32)
    values = np.arange(127 if name == "scalar_past_the_end" else 128, dtype=np.int32)
    blocks = 2 if name == "blocks_write_one_place" else 1
    kernels("twins.hip", chip).launch(name, blocks, 128, Uninitialised(out), values, faulty)


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", TWINS)
def test_faulty_kernel_and_its_twin(name, chip):
    run(chip, name, 0)
    with pytest.raises(KernelFaultError) as raised:
        run(chip, name, 1)
    kind, words = TWINS[name]
    findings = raised.value.findings
    assert any(f.kind == kind and words in f.detail for f in findings), str(raised.value)
    assert {finding.kernel for finding in findings} == {name}
    if name not in EITHER_OF_TWO_LINES:
        assert [f.source for f in findings if f.kind == kind] == [line_of("twins.hip", name)]


@pytest.mark.parametrize("name", turns.races(is_hip=True))
def test_race_that_one_order_hides(name):
    turns.check_race_and_correction(kernels(turns.SOURCE, "gfx942", "-xhip"), name)


@pytest.mark.parametrize("name", turns.RIGHT)
def test_idiom_that_is_right_in_any_order(name):
    assert turns.run(kernels(turns.SOURCE, "gfx942", "-xhip"), name) == 21


def test_a_finding_names_the_thread_and_the_instruction():
    with pytest.raises(KernelFaultError) as raised:
        run("gfx950", "past_the_end", 1)
    (finding,) = raised.value.findings
    assert (finding.block, finding.thread) == ((0, 0, 0), (127, 0, 0))
    assert finding.instruction.startswith("global_load_dword v")


@pytest.mark.parametrize(
    ("chip", "width", "stride", "conflicts"),
    [
        ("gfx942", 4, 4, 0),
        ("gfx942", 4, 0, 0),
        ("gfx942", 4, 128, 62),  # two passes of 32 lanes, each on one bank
        ("gfx950", 4, 128, 31),  # one pass, on two of the 64 banks
        ("gfx942", 16, 16, 0),
        ("gfx942", 16, 64, 24),  # eight passes of 8 lanes, each on two sets of banks
        ("gfx950", 16, 64, 12),  # four passes of 16 lanes, each on four
    ],
)
def test_bank_conflicts(chip, width, stride, conflicts):
    out = np.empty(64, np.int32)
    launch = kernels("twins.hip", chip).launch("read_shared", 1, 64, out, stride, width)
    assert launch.bank_conflicts == conflicts


@pytest.mark.parametrize(("stride", "sectors"), [(1, 32), (2, 64), (0, 1)])
def test_traffic(stride, sectors):
    values, out = np.arange(512, dtype=np.int32), np.empty(256, np.int32)
    launch = kernels("twins.hip", "gfx950").launch("copy_strided", 1, 64, out, values, stride)
    assert (launch.sectors_read, launch.distinct_sectors_read) == (sectors, sectors)
    assert (launch.sectors_written, launch.load_widths) == (32, {16: 64})
    assert launch.resources().spill_stores == 0 < launch.resources().registers


def test_a_wide_access_needs_no_alignment():
    """Unlike on CUDA. It counts as one access, of the sectors that it really touches."""
    values, out = np.arange(257, dtype=np.int32), np.empty(256, np.int32)
    shifted = values.view(np.uint8)[2:-2]
    module = kernels("twins.hip", "gfx950")
    launch = module.launch("copy_from_offset", 1, 64, out, values, 2)
    np.testing.assert_array_equal(out.view(np.uint8), shifted)
    assert (launch.sectors_read, launch.load_widths) == (33, {16: 64})


def test_moves_across_lanes():
    x = np.random.default_rng(0).integers(1, 1000, 64, dtype=np.int32)
    out = np.empty((19, 64), np.int32)
    kernels("twins.hip", "gfx942").launch("across_lanes", 1, 64, Uninitialised(out), x)

    lane = np.arange(64)
    row, column = lane // 16, lane % 16

    def taken(source, where=True, otherwise=-1):
        return np.where(where, x[source % 64], otherwise)

    expected = [
        taken(lane ^ 3),
        taken(lane + 3, column < 13),
        taken(lane - 2, column >= 2, 0),
        taken(16 * row + (column - 5) % 16),
        taken(lane + 1, lane < 63),
        taken(lane - 1),
        taken(lane ^ 15, (column >= 4) & (column < 12)),
        taken(lane ^ 7),
        taken(16 * row - 1, row % 2 == 1),
        taken(np.full(64, 31), row >= 2),
        taken(16 * row + 7),
        taken(lane ^ 37),
        taken(lane - 3, column >= 3, x),
        taken(lane // 32 * 32 + 5),
        taken(lane ^ 4),
        taken(lane - 9),
        taken(np.full(64, 44)),
        np.cumsum(x % 3 == 0),
        np.where(lane >= 20, x[20] + taken(lane ^ 16, lane ^ 16 >= 20, 0), -2),
    ]
    np.testing.assert_array_equal(out, expected)
