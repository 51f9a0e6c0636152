"""Each race is found, with both its lines and what is missing, and its correction is clean."""

import re
import signal

import numpy as np
import pytest

from kernelproof.sim import KernelFaultError
from kernelproof.sim.program import run_program
from sim import turns
from sim.tools import PROGRAMS, SIMULATED, build, kernels, scenarios

SOURCE = PROGRAMS / "races.cu"
NO_FENCE = "a flag orders blocks only with a __threadfence()"
# Where it is, and words about what is missing.
RACES = {
    "lost_update": ("global", "a __syncwarp() between"),
    "shift_in_place": ("global", "a __syncwarp() between"),
    "lanes_exchange_through_global_memory": ("global", "a __syncwarp() between"),
    "own_results_through_the_read_only_cache": ("global", "must not be __ldg"),
    "volatile_hides_nothing": ("global", "a __syncthreads() between"),
    "volatile_tree_in_a_loop": ("shared", "between them is missing"),
    "volatile_results_without_a_fence": ("global", NO_FENCE),
    "input_overwritten_after_a_relaxed_flag": ("global", NO_FENCE),
    "block_zeroes_the_sum": ("global", "so it needs a grid barrier"),
    "atomic_of_block_scope": ("global", "it needs device scope"),
    "maximum_read_too_soon": ("shared", "a __syncthreads() between"),
    "no_release": ("global", NO_FENCE),
    "narrow_release": ("global", NO_FENCE),
    "no_acquire": ("global", "the fence after the flag is read"),
    "no_barrier_before_the_fence": ("global", "signalled without it"),
    "sum_read_after_another_counter": ("global", NO_FENCE),
    "one_reader_is_not_counted": ("global", "of block (3, 0, 0)"),
    "wait_for_one_block_too_few": ("global", "of block (6, 0, 0)"),
    "unlocked_before_the_store": ("global", "its release came before"),
    "flag_between_warps": ("shared", "a fence before the flag"),
    "equal_store_overtakes_a_read": ("shared", "a __syncthreads() between"),
    "flag_read_by_one_who_did_not_set_it": ("global", "nothing orders blocks"),
    "one_lane_frees_the_stage": ("shared", "a __syncwarp() before that"),
    "copy_awaited_at_the_wrong_barrier": ("shared", "a wait at the mbarrier"),
}
RIGHT = {
    "compare_and_swap_loop": 8 * sum(range(64)),
    "test_before_maximum": 511,
    "store_after_a_shuffle": sum(range(32)),
}


def run(kernel):
    out, state = np.zeros(512, np.int32), np.zeros(1024, np.int32)
    kernels("races").launch(kernel, 8, 64, out, np.arange(512, dtype=np.int32), state)
    return out


def marked_lines(name):
    lines = SOURCE.read_text().splitlines()
    return {f"{SOURCE}:{n}" for n, line in enumerate(lines, 1) if line.endswith(f"// {name}")}


def test_every_race_is_listed():
    assert re.findall(r"^RACE\((\w+)\)", SOURCE.read_text(), re.M) == list(RACES)


@pytest.mark.parametrize("name", RACES)
def test_race_and_its_correction(name):
    run(f"{name}_corrected")
    with pytest.raises(KernelFaultError) as caught:
        run(f"{name}_faulty")
    space, words = RACES[name]
    for finding in caught.value.findings:
        assert finding.kind == f"{space}-race"
        lines = {finding.source, re.search(r" at (\S+): ", finding.detail)[1]}
        assert lines == (marked_lines(name) or marked_lines("take_over"))
    assert words in str(caught.value)


@pytest.mark.parametrize("name", RIGHT)
def test_idiom(name):
    assert run(name)[0] == RIGHT[name]


@pytest.mark.parametrize("name", turns.races(is_hip=False))
def test_race_that_one_order_hides(name):
    turns.check_race_and_correction(kernels("turns"), name)


@pytest.mark.parametrize("name", turns.RIGHT)
def test_idiom_that_is_right_in_any_order(name):
    assert turns.run(kernels("turns"), name) == 21


def test_a_rehearsal_prints_nothing(capfd):
    assert turns.run(kernels("turns"), "tickets_printed") == 0
    assert sorted(capfd.readouterr().out) == list("012345")


def on_host(*arguments):
    outcome = run_program([str(build("host", *SIMULATED)), *arguments])
    return outcome.status, [finding.kind for finding in outcome.findings]


@pytest.mark.parametrize("scenario", [name for name in scenarios("host") if name != "crash"])
def test_the_hosts_own_accesses(scenario):
    is_right = scenario.startswith("right_")
    assert on_host(scenario) == (0, [] if is_right else ["host-race"])
    assert is_right or on_host(scenario, "waits") == (0, [])


def test_the_programs_own_crash_is_still_one():
    assert on_host("crash") == (-signal.SIGSEGV, [])


@pytest.mark.parametrize("count", [1 << 21, pytest.param(10 << 21, marks=pytest.mark.soak)])
@pytest.mark.parametrize("scenario", scenarios("shadow"))
def test_the_checks_take_at_most_four_times_the_bytes_touched(scenario, count, capfd, request):
    """With -v, it shows the ratio."""
    outcome = run_program([str(build("shadow", *SIMULATED)), scenario, str(count)], threads=2)
    assert (outcome.status, outcome.findings) == (0, [])
    ratio = float(capfd.readouterr().out)
    with capfd.disabled():
        if request.config.option.verbose > 0:
            print(f"{ratio:.2f} times {8 * count >> 20} MiB", end=" ")
    assert 0 < ratio <= 4
