"""kernelproof sim."""

import json
import shutil

import pytest

from sim.tools import SIMULATED, build, kernelproof_sim, line_of

SHARED, PLAIN = ("-cudart", "shared"), "--compress-mode=none"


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
    ("flags", "cause"),
    [
        ((PLAIN,), "does not use the shared runtime"),
        ((*SHARED, "--compress-mode=size"), "compressed"),
        ((*SHARED, PLAIN, "-gencode", "arch=compute_80,code=sm_80"), "holds no PTX"),
        ((*SHARED, PLAIN, "-rdc=true"), "-rdc=true"),
    ],
)
def test_a_program_built_otherwise_is_told_how_to_rebuild(flags, cause):
    done = kernelproof_sim("--", build("small", *flags))
    assert done.returncode == 2
    assert cause in done.stderr
    assert "-cudart shared --compress-mode=none" in done.stderr


@pytest.mark.parametrize(
    ("scenario", "status", "words"),
    [
        ("exit_5", 5, "the program exited 5"),
        ("read_device_memory", 139, "died of signal 11"),
        ("lacking_call", 2, "the simulator lacks the runtime call cudaFreeArray"),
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
        (["--json", ".", "--", "true"], "it is a folder"),
    ],
)
def test_wrong_usage(arguments, words):
    done = kernelproof_sim(*arguments)
    assert done.returncode == 2
    assert words in done.stderr
