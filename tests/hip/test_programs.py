"""`kernelproof sim` on whole HIP programs."""

import os
import subprocess
import sys

import pytest

from hip.tools import CHIPS, build, code_object, kernelproof

BOTH = tuple(f"--offload-arch={chip}" for chip in CHIPS)
# The host's side must compute as the device does, and needs LLVM's helpers for bfloat16.
EXACT = ("-O2", "-fwrapv", "-ffp-contract=off", "--rtlib=compiler-rt", "--unwindlib=libgcc")


def program():
    return build("runtime.hip", "--offload-arch=gfx942", "-gline-tables-only")


@pytest.mark.parametrize(("chip", "plain"), [("gfx942", ""), ("gfx950", ""), ("gfx950", "1")])
def test_arithmetic_agrees_with_the_host(chip, plain):
    variables = os.environ | ({"KERNELPROOF_SIM_NO_AVX2": plain} if plain else {})
    done = kernelproof(
        "sim", "--arch", chip, "--", build("arithmetic.hip", *BOTH, *EXACT), env=variables
    )
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "19 launches on the simulator, 0 findings" in done.stderr


def test_kernels_and_runtime_calls():
    command = program(), code_object("twins.hip", "gfx942")
    done = kernelproof("sim", "--counters", "--allow-refused", "--", *command)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sorted(done.stdout.splitlines()) == [
        "gfx942:sramecc+:xnack- has 64 KiB",
        "thread 1 of speak: 1.50 -1099511627776%",
        "thread 65 of speak: 1.50 -1099511627776%",
    ]
    assert "add_one(int*, int) <<<(2, 1, 1), (32, 1, 1)>>> on device 1" in done.stderr
    assert "a launch was refused: 65537 bytes of dynamic shared memory" in done.stderr


def test_a_child_that_drops_the_preload_is_named():
    done = kernelproof("sim", "--", "sh", "-c", 'LD_PRELOAD= "$0"; true', program())
    assert done.returncode == 2
    assert f"{program()} was started without the simulator" in done.stderr


@pytest.mark.parametrize(
    ("argument", "status", "words"),
    [
        ("assert", 1, "Device-side assertion `threadIdx.x < limit' failed"),
        ("freed", 1, "use-after-free: a global read"),
        ("elsewhere", 1, "wrong-device: a global read"),
        ("lacking", 2, "the simulator lacks the call hipIpcCloseMemHandle"),
    ],
)
def test_faulty_program(argument, status, words):
    done = kernelproof("sim", "--", program(), argument)
    assert done.returncode == status
    assert words in done.stderr


@pytest.mark.parametrize("argument", ["freed", "elsewhere"])
def test_the_twin_that_launches_first_has_no_finding(argument):
    done = kernelproof("sim", "--", program(), argument, "corrected")
    assert done.returncode == 0, done.stderr
    assert "1 launch on the simulator, 0 findings" in done.stderr


def test_a_flag_between_devices_needs_fences_of_system_scope():
    handing_over = build("scopes.hip", "--offload-arch=gfx942", "-O2")
    right, narrow = (kernelproof("sim", "--", handing_over, *words) for words in ([], ["narrow"]))
    assert (right.returncode, narrow.returncode) == (0, 1), right.stderr + narrow.stderr
    assert "stream-race" in narrow.stderr
    assert "__threadfence_system()" in narrow.stderr


def test_a_barrier_and_an_unfenced_flag_end_the_loads_before_them():
    lending = build("handing_back.hip", "--offload-arch=gfx942", "-O2")
    right, early = (kernelproof("sim", "--", lending, *words) for words in ([], ["early"]))
    assert (right.returncode, early.returncode) == (0, 1), right.stderr + early.stderr
    assert "stream-race" in early.stderr


def test_a_program_for_another_chip():
    done = kernelproof("sim", "--arch", "gfx950", "--", program(), "freed")
    assert done.returncode == 2
    assert "the code is for gfx942, and the simulated chip is gfx950" in done.stderr


def test_a_wait_that_never_ends_and_its_twin():
    script = (
        "import sys, numpy as np; from kernelproof.sim import launch\n"
        "code = open(sys.argv[1], 'rb').read()\n"
        "for flag in 0, 1:\n"
        "    launch(code, 'endless_wait', 1, 64, None, np.zeros(1), flag); print('ended')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, code_object("twins.hip", "gfx950")],
        env=os.environ | {"KERNELPROOF_SIM_MAX_INSTRUCTIONS": "50000"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "ended\n"
    assert "never-ends: every resident block is still polling memory" in done.stderr
