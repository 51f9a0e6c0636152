"""Each check trips on a faulty kernel, at the right place, and not on its corrected twin."""

import re

import numpy as np
import pytest

from kernelproof.sim import Finding, KernelFaultError, Uninitialised
from kernelproof.sim.program import run_program
from sim.tools import PROGRAMS, SIMULATED, build, kernels, line_of

# The kind of finding, the block and thread that it names, and words from it.
TWINS = {
    "read_past_end": ("out-of-bounds", 1, 63, "read of 4 bytes is 0 bytes after"),
    "write_before_start": ("out-of-bounds", 0, 0, "write of 4 bytes is 4 bytes before"),
    "shared_past_end": ("out-of-bounds", 0, 63, "shared write"),
    "shared_into_neighbour": ("out-of-bounds", 0, 63, "offset 256 of a variable of 256 bytes"),
    "local_past_end": ("out-of-bounds", 0, 8, "local read"),
    "misaligned_global": ("misaligned", 0, 0, "global read of 16 bytes"),
    "misaligned_shared": ("misaligned", 0, 0, "shared read of 8 bytes"),
    "uninitialised_global": ("uninitialised", 0, 0, "is stored to global memory"),
    "uninitialised_branch": ("uninitialised", 0, 58, "decides a branch"),
    "uninitialised_address": ("uninitialised", 0, 58, "is used as an address"),
    "shuffle_from_absent_lane": ("uninitialised", 0, 0, "took no part in the shuffle"),
    "read_after_write": ("shared-race", 0, 32, "the write by thread (0, 0, 0)"),
    "write_after_read": ("shared-race", 0, 32, "the read by thread (0, 0, 0)"),
    "write_after_write": ("shared-race", 0, 1, "the write by thread (0, 0, 0)"),
    "butterfly_stops_short": ("shared-race", 0, 1, "the write by thread (0, 0, 0)"),
    "race_within_warp": ("shared-race", 0, 0, "the write by thread (1, 0, 0)"),
    "race_behind_volatile": ("shared-race", 0, 0, "the write by thread (1, 0, 0)"),
    "race_across_half_warps": ("shared-race", 0, 0, "the write by thread (16, 0, 0)"),
    "race_with_atomic": ("shared-race", 0, 1, "the write by thread (0, 0, 0)"),
    "blocks_write_one_place": ("global-race", 1, 0, "the write by block (0, 0, 0)"),
    "barrier_gone_around": ("barrier-divergence", 0, 40, "went past this barrier"),
    "last_barrier_gone_around": ("barrier-divergence", 0, 16, "went past this barrier"),
    "barrier_in_uneven_loop": ("barrier-divergence", 0, 32, "went past this barrier"),
    "warp_barrier_without_self": ("barrier-divergence", 0, 31, "not in the member mask"),
    "copy_not_awaited": ("async-copy-not-awaited", 0, 0, "thread (63, 0, 0) has waited"),
    "wrong_group_awaited": ("async-copy-not-awaited", 0, 0, "thread (0, 0, 0) has waited"),
    "copy_awaited_without_barrier": ("shared-race", 0, 32, "the write by thread (0, 0, 0)"),
    "mbarrier_not_awaited": ("shared-race", 0, 32, "the write by thread (0, 0, 0)"),
    "endless_recursion": ("trap", 0, 0, "the stack overflows"),
    "failed_assertion": ("trap", 1, 63, "in[g] < 128 - faulty"),
}
PROGRAM_FAULTS = {
    "use_after_free": ("use-after-free", "fill"),
    "use_after_async_free": ("use-after-free", "fill"),
    "wrong_device": ("wrong-device", "fill"),
    "host_pointer": ("out-of-bounds", "fill"),
    "endless_loop": ("never-ends", "count_down"),
    "endless_wait": ("never-ends", "wait_for_last_block"),
}


def findings_of(kernel: str) -> list[Finding]:
    out, values = np.empty(128, np.int32), np.arange(128, dtype=np.int32)
    try:
        kernels("twins").launch(kernel, 2, 64, Uninitialised(out), values)
    except KernelFaultError as error:
        return error.findings
    return []


def test_every_twin_is_listed() -> None:
    assert re.findall(r"^TWINS\((\w+)\)", (PROGRAMS / "twins.cu").read_text(), re.M) == list(TWINS)


@pytest.mark.parametrize("name", TWINS)
def test_faulty_kernel(name: str) -> None:
    kind, block, thread, words = TWINS[name]
    (finding,) = findings_of(f"{name}_faulty")
    assert (finding.kind, finding.kernel) == (kind, f"{name}_faulty")
    assert (finding.block, finding.thread) == ((block, 0, 0), (thread, 0, 0))
    assert finding.source == line_of("twins", name)
    assert words in finding.detail
    touches_memory = kind not in ("barrier-divergence", "trap") and "shuffle" not in name
    assert (finding.address is not None) == touches_memory


@pytest.mark.parametrize("name", TWINS)
def test_corrected_kernel(name: str) -> None:
    assert findings_of(f"{name}_corrected") == []


@pytest.mark.parametrize("name", PROGRAM_FAULTS)
def test_faulty_program_and_its_twin(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("KERNELPROOF_SIM_MAX_INSTRUCTIONS", "1000000")
    kind, kernel = PROGRAM_FAULTS[name]
    program = str(build("faults", *SIMULATED))
    (finding,) = run_program([program, name, "faulty"]).findings
    assert (finding.kind, finding.source) == (kind, line_of("faults", kernel))
    assert str(finding.kernel).startswith(f"{kernel}(")

    corrected = run_program([program, name, "corrected"])
    assert (corrected.status, corrected.findings, len(corrected.launches)) == (0, [], 1)


def test_finding_reads_as_one_line() -> None:
    (finding,) = findings_of("read_past_end_faulty")
    assert re.fullmatch(
        r"out-of-bounds: a global read .* of 512 bytes at 0x\w+000; kernel read_past_end_faulty; "
        r"block \(1, 0, 0\), thread \(63, 0, 0\); address 0x\w+200; "
        r"at \S+twins.cu:\d+, inlined at \S+twins.cu:\d+; in `ld.global.*`",
        str(finding),
    )


def test_a_wait_that_ends_is_no_finding_with_more_threads_than_cores(monkeypatch) -> None:
    monkeypatch.setenv("KERNELPROOF_SIM_MAX_INSTRUCTIONS", "300000")
    monkeypatch.setenv("KERNELPROOF_SIM_THREADS", "16")
    program = str(build("faults", *SIMULATED))
    for _ in range(10):
        assert run_program([program, "endless_wait", "corrected"]).findings == []
    (finding,) = run_program([program, "endless_wait", "faulty"]).findings
    assert finding.kind == "never-ends"
