"""Whole programs that check their own results, and must raise no finding."""

import re
import signal

import pytest

from kernelproof.sim.program import run_program
from needs import need
from sim.tools import PROGRAMS, ROOT, SIMULATED, build


def scenarios(program):
    return re.findall(r"^SCENARIO\((\w+)\)", (PROGRAMS / f"{program}.cu").read_text(), re.M)


def run(program, scenario, *flags):
    return run_program([str(build(program, *SIMULATED, *flags)), scenario], threads=3)


@pytest.mark.parametrize(
    ("program", "scenario"),
    [
        *((name, it) for name in ("runtime", "libraries") for it in scenarios(name)),
        # Thrust is slow to compile, and runs on the CUB that test_cub.py samples.
        *(pytest.param("thrust", it, marks=pytest.mark.soak) for it in scenarios("thrust")),
    ],
)
def test_scenario(program, scenario):
    outcome = run(program, scenario)
    assert (outcome.status, list(map(str, outcome.findings))) == (0, [])


def test_runtime_with_a_default_stream_for_each_thread():
    for scenario in scenarios("runtime"):
        outcome = run("runtime", scenario, "--default-stream", "per-thread")
        assert (scenario, outcome.status, outcome.findings) == (scenario, 0, [])


@pytest.mark.parametrize("name", ["runtime", pytest.param("libraries", marks=pytest.mark.soak)])
def test_programs_built_with_cuda_12(name):
    compiler = ROOT / ".toolchains/cuda12/bin/nvcc"
    need(compiler.exists(), "CUDA 12")
    flags = ["-cudart=shared", "-cudadevrt=none", "-Xfatbin=-compress=false", "-arch=sm_80"]
    for scenario in scenarios(name):
        outcome = run_program([str(build(name, *flags, compiler=compiler)), scenario])
        assert (scenario, outcome.status, list(map(str, outcome.findings))) == (scenario, 0, [])


@pytest.mark.parametrize("scenario", ["half_precision", "groups", "asynchronous_copies"])
def test_without_avx2(scenario, monkeypatch):
    monkeypatch.setenv("KERNELPROOF_SIM_NO_AVX2", "1")
    test_scenario("libraries", scenario)


def test_printf(capfd):
    run("libraries", "printing")
    assert capfd.readouterr().out.splitlines() == [
        "-1  0.00 text a 1099511627776 0xff %|-2  |",
        "0  1.50 text b 1099511627776 0xff %|-2  |",
    ]


def test_a_trap_fails_the_device_until_it_is_reset():
    outcome = run("runtime", "trap")
    assert (outcome.status, [finding.kind for finding in outcome.findings]) == (0, ["trap"])


def test_the_host_cannot_read_device_memory():
    assert run("runtime", "read_device_memory").status == -signal.SIGSEGV


def test_untouched_device_memory_costs_no_host_memory(capfd):
    assert run("runtime", "touch_little").status == 0  # it allocates 60 GiB
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+) kB", capfd.readouterr().out)
    assert int(peak_kib) < 32 << 10
