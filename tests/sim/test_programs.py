"""Whole programs that check their own results, and must raise no finding."""

import re
import signal

import pytest

from kernelproof.sim.preload import SIMULATOR, library
from kernelproof.sim.program import run_program
from needs import need
from sim.tools import PROGRAMS, ROOT, SIMULATED, build, scenarios


def expected_kinds(program, scenario):
    """Some scenarios leave out an order, to see which way the simulator takes."""
    source = (PROGRAMS / f"{program}.cu").read_text()
    return set(re.findall(r"\w+-race", re.search(rf"SCENARIO\({scenario}\).*", source)[0]))


def run(program, scenario, *flags):
    return run_program([str(build(program, *SIMULATED, *flags)), scenario], threads=3)


def check(program, scenario, outcome):
    kinds = {finding.kind for finding in outcome.findings}
    assert (outcome.status, kinds) == (0, expected_kinds(program, scenario)), (scenario, outcome)


@pytest.mark.parametrize(
    ("program", "scenario"),
    [
        *((name, it) for name in ("runtime", "graphs", "libraries") for it in scenarios(name)),
        # Thrust is slow to compile, and runs on the CUB that test_cub.py samples.
        *(pytest.param("thrust", it, marks=pytest.mark.soak) for it in scenarios("thrust")),
    ],
)
def test_scenario(program, scenario):
    check(program, scenario, run(program, scenario))


@pytest.mark.parametrize("name", ["runtime", "graphs"])
def test_with_a_default_stream_for_each_thread_and_the_static_runtime(name):
    program = build(name, "--default-stream", "per-thread")
    for scenario in scenarios(name):
        check(name, scenario, run_program([str(program), scenario]))


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("runtime", "shared"),
        ("graphs", "static"),
        pytest.param("libraries", "shared", marks=pytest.mark.soak),
    ],
)
def test_programs_built_with_cuda_12(name, runtime):
    compiler = ROOT / ".toolchains/cuda12/bin/nvcc"
    need(compiler.exists(), "CUDA 12")
    flags = [f"-cudart={runtime}", "-cudadevrt=none", "-Xfatbin=-compress-all", "-arch=sm_80"]
    for scenario in scenarios(name):
        check(name, scenario, run_program([str(build(name, *flags, compiler=compiler)), scenario]))


@pytest.mark.parametrize("scenario", scenarios("driver"))
@pytest.mark.parametrize("image", [("-ptx",), ("-cubin", "-lineinfo"), ("-fatbin",)], ids="".join)
def test_the_driver(scenario, image):
    program = build("driver", "-L", str(library(SIMULATOR).parent), f"-l:{SIMULATOR}")
    command = [str(program), scenario, str(build("small", "-arch=sm_80", *image))]
    check("driver", scenario, run_program(command))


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


def test_an_unknown_instruction_fails_only_the_launch_that_reaches_it():
    outcome = run("runtime", "unknown_instruction")
    assert (outcome.status, [it.kind for it in outcome.findings]) == (0, ["unsupported"])
    assert "`pmevent`" in outcome.findings[0].detail


def test_the_host_cannot_read_device_memory():
    assert run("runtime", "read_device_memory").status == -signal.SIGSEGV


def test_untouched_device_memory_costs_no_host_memory(capfd):
    assert run("runtime", "touch_little").status == 0  # it allocates 60 GiB
    (peak_kib,) = re.findall(r"VmHWM:\s+(\d+) kB", capfd.readouterr().out)
    assert int(peak_kib) < 32 << 10
