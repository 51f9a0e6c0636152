"""The mistakes that only an H100 allows are found at their lines, and their corrections run."""

import re

import pytest

from kernelproof.sim.program import run_program
from sim.tools import PROGRAMS, build, scenarios

SOURCE = PROGRAMS / "hopper.cu"
FOR_AN_H100 = ("-gencode=arch=compute_90a,code=compute_90a", "-lineinfo")
MISTAKES = {
    "no_proxy_fence": ("shared-race", "a fence.proxy.async between them is missing"),
    "sums_used_in_flight": ("wgmma-not-awaited", "before wgmma.wait_group"),
    "operand_changed_in_flight": ("async-copy-not-awaited", "its asynchronous read"),
    "sums_written_in_flight": ("wgmma-not-awaited", "is written before wgmma.wait_group"),
    "factors_written_in_flight": ("wgmma-not-awaited", "is written before wgmma.wait_group"),
    "exit_during_a_load": ("async-copy-not-awaited", "may still write its shared memory"),
    "exit_during_a_store": ("async-copy-not-awaited", "may still read its shared memory"),
    "bulk_source_changed_in_flight": ("async-copy-not-awaited", "which reads them"),
    "too_many_bytes_expected": ("barrier-divergence", "512 more bytes than were copied"),
    "too_few_bytes_expected": ("async-copy-not-awaited", "its asynchronous copy"),
    "stage_refilled_too_soon": ("shared-race", "thread (32, 0, 0)"),
    "source_changed_in_flight": ("async-copy-not-awaited", "its asynchronous read"),
    "neighbour_read_too_soon": ("shared-race", "a barrier of the cluster"),
    "neighbour_has_exited": ("shared-race", "a block that may have exited"),
    "multicast_over_a_reader": ("shared-race", "a barrier of the cluster"),
    "message_not_awaited": ("shared-race", "is not synchronised"),
    "arrival_before_the_barrier_is_ready": ("shared-race", "a barrier of the cluster between"),
    "arrival_at_a_block_that_may_exit": ("shared-race", "exited"),
    "flag_in_the_cluster_without_a_fence": ("shared-race", "is not synchronised"),
    "grid_dependency_not_awaited": ("stream-race", "griddepcontrol.wait"),
    "third_launch_overtakes_the_first": ("stream-race", "kernel produce(int*) writes"),
    "map_on_the_stack": ("invalid-tensor-map", "__grid_constant__"),
}


def run(*arguments, **options):
    return run_program([str(build("hopper", *FOR_AN_H100)), *arguments], **options)


def test_every_scenario_is_listed():
    assert scenarios("hopper") == list(MISTAKES)


@pytest.mark.parametrize("name", MISTAKES)
def test_correction(name):
    outcome = run(name)
    assert (outcome.status, outcome.findings) == (0, [])


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(name):
    kind, words = MISTAKES[name]
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    (number,) = [n for n, line in lines if re.search(rf"// .*\b{name}\b", line)]
    findings = list(map(str, run(name, "faulty").findings))
    assert any(it.startswith(kind) and words in it for it in findings), findings
    assert all(f"{SOURCE}:{number}" in it for it in findings), findings


@pytest.mark.parametrize("ahead", [0, 1, 3])
def test_the_counter_shows_how_far_copies_run_ahead(ahead):
    outcome = run_program([str(build("ring", *FOR_AN_H100)), str(ahead)], threads=2)
    assert (outcome.status, outcome.findings) == (0, [])
    assert [launch.stages_in_flight for launch in outcome.launches] == [ahead + 1]


def test_an_older_chip_has_no_clusters():
    outcome = run("neighbour_has_exited", chip="a100")
    assert outcome.status
    assert "clusters need --chip h100" in str(outcome.refused_launches)
