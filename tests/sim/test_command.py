"""kernelproof sim."""

import json
import shutil

import pytest

from sim.tools import SIMULATED, build, kernelproof_sim, line_of

MACHINE_CODE = ("-gencode", "arch=compute_80,code=sm_80")


def test_a_correct_program(tmp_path):
    report = tmp_path / "new" / "report.json"
    done = kernelproof_sim("--counters", "--json", report, "--", build("small", *SIMULATED))
    assert (done.returncode, done.stdout) == (0, "961\n")
    assert "written  4 sectors, 4 distinct; accesses: 32 of 4 bytes" in done.stderr
    assert done.stderr.endswith("1 launch on the simulator, 0 findings\n")
    (launch,) = json.loads(report.read_text())["launches"]
    assert (launch["kernel"], launch["sectors_written"]) == ("square(int*)", 4)
    assert launch["ptxas"]["registers"] > 0


def test_a_finding_fails_a_program_that_exits_0(tmp_path):
    folder = tmp_path / "with space"
    folder.mkdir()
    program = shutil.copy(build("small", *SIMULATED), folder / "small")
    done = kernelproof_sim("--", "sh", "-c", '"$0" --json; "$0"', program)
    assert (done.returncode, done.stdout) == (1, "961\n961\n")
    for words in ("out-of-bounds", "thread (32, 0, 0)", line_of("small", "square"), "2 launches"):
        assert words in done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("-O3", "-Xlinker", "-z,now", "--compress-mode=speed"),
        ("-G",),
        ("-cudart", "shared", "--compress-mode=size"),
        (*MACHINE_CODE, "-lineinfo"),
        ("-rdc=true", "-arch=sm_80", "-lineinfo"),
    ],
    ids=" ".join,
)
def test_an_ordinary_build(flags):
    done = kernelproof_sim("--", build("small", *flags), "overrun")
    assert (done.returncode, done.stdout, "out-of-bounds" in done.stderr) == (1, "961\n", True)
    assert (line_of("small", "square") in done.stderr) == bool({"-G", "-lineinfo"} & {*flags})


@pytest.mark.parametrize(
    ("flags", "cause", "cure"),
    [
        (("-Xlinker", "-s"), "is stripped", "-cudart shared"),
        (MACHINE_CODE, "holds no PTX", "code=compute_80"),
        (("-rdc=true",), "holds no PTX", "-lineinfo"),
    ],
)
def test_a_program_built_otherwise_is_told_how_to_rebuild(flags, cause, cure):
    done = kernelproof_sim("--", build("small", *flags))
    assert (done.returncode, cause in done.stderr, cure in done.stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("chip", "said"),
    [
        ("a100", "8.0 108 163"),
        ("SM_86", "8.6 72 99"),
        ("t4", "7.5 40 64"),
        ("mi300x", "8.0 132 163"),
    ],
)
def test_a_chip_is_chosen_by_its_name_or_its_architecture(chip, said):
    done = kernelproof_sim("--chip", chip, "--", build("runtime", *SIMULATED), "describe")
    assert (done.returncode, done.stdout) == (0, said)


@pytest.mark.parametrize(
    ("scenario", "status", "words"),
    [
        ("exit_5", 5, "the program exited 5"),
        ("read_device_memory", 139, "died of signal 11"),
        ("lacking_call", 2, "the simulator lacks the call cudaFreeArray"),
        ("bad_pointers_are_refused", 2, "returned an error: the device is out of memory"),
    ],
)
def test_how_a_program_ends(scenario, status, words):
    done = kernelproof_sim("--", build("runtime", *SIMULATED), scenario)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name a program"),
        (["--", "./absent"], "not a program that can be run"),
        (["--", "true"], "nothing was checked"),
        (["--devices", "65", "--", "true"], "--devices takes"),
        (["--chip", "h1000", "--", "true"], "It has sm_80, a100"),
        (["--json", ".", "--", "true"], "it is a folder"),
    ],
)
def test_wrong_usage(arguments, words):
    done = kernelproof_sim(*arguments)
    assert done.returncode == 2
    assert words in done.stderr
