"""Hardware, simulator or an error: a host that should have a GPU must never pass without it."""

import json
import os
from types import SimpleNamespace

import pytest

from gpu import mock_driver
from gpu.simulated import cuda_target
from kernelproof.prebuilt.choose import fitting
from kernelproof.prebuilt.gpus import Gpu, signs_of_device
from kernelproof.sim import preload

ONE_CASE = ("--only", "/rms_norm/plain/bf16,/fused_add_rms_norm/plain/bf16")
WORKING = {"MOCK_DEVICES": 2, "MOCK_ARCH": 90}


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return mock_driver.install(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def verify(tmp_path, driver):
    def run(*flags, **variables):
        staged = ("--backend", "cuda", "--prebuilt", cuda_target().path, *ONE_CASE)
        variables = {"LD_LIBRARY_PATH": driver, **variables}
        return mock_driver.kernelproof("verify", *staged, *flags, cwd=tmp_path, **variables)

    return run


def rows(folder, name="reports/cuda.json"):
    return json.loads((folder / name).read_text())


def test_without_a_device_it_says_first_and_last_that_it_simulates(verify, tmp_path):
    if signs_of_device("cuda"):
        pytest.skip("this host has a GPU")
    done = verify(MOCK_STATUS=100)
    lines = done.stdout.splitlines()
    assert done.returncode == 0, done.stderr
    assert "simulator" in lines[0] and "simulator" in lines[-1]
    assert {row["ran_on"] for row in rows(tmp_path)} == {"simulator"}
    assert all(row["extra"]["counters"]["launches"] == 1 for row in rows(tmp_path))


@pytest.mark.parametrize(
    ("flags", "variables", "cause"),
    [
        (("--on", "hardware"), {"MOCK_STATUS": 100}, "no device is visible"),
        ((), {"KERNELPROOF_ON": "hardware", "MOCK_DEVICES": 0}, "lists no device"),
        ((), {"MOCK_STATUS": 803}, "cuInit returned 803"),
        ((), {"MOCK_CRASH": 1}, "crashed"),
        (("--devices", "2"), WORKING, "no cuda device 2"),
        ((), WORKING, "cannot use device"),  # the real runtime finds the driver wanting
    ],
)
def test_a_device_that_is_asked_for_and_does_not_work_is_status_3(verify, flags, variables, cause):
    done = verify(*flags, **variables)
    assert done.returncode == 3, done.stdout + done.stderr
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_damaged_driver_library_is_status_3(verify, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("not a library")
    done = verify(LD_LIBRARY_PATH=tmp_path)
    assert done.returncode == 3
    assert "cannot load the driver" in done.stderr


def test_a_driver_tool_rules_the_simulator_out_unless_it_is_asked_for(verify, tmp_path):
    mock_driver.script(tmp_path / "bin/nvidia-smi", "exit 9")
    host = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "MOCK_STATUS": 100}
    refused = verify(**host)
    assert refused.returncode == 3
    assert "--on sim" in refused.stderr
    assert verify("--on", "sim", **host).returncode == 0


def test_an_architecture_may_be_spelled_as_its_folder_is(verify):
    assert verify("--on", "sim", "--arch", cuda_target().name.split("-")[-1]).returncode == 0


def test_a_chip_older_than_the_build_is_named(verify):
    done = verify(MOCK_DEVICES=1, MOCK_ARCH=61)
    assert done.returncode == 2
    assert "Mock GPU (sm_61)" in done.stderr and "--arch sm_61" in done.stderr


def test_ran_on_is_what_launched_and_not_the_flag(verify, tmp_path):
    done = verify("--on", "hardware", **WORKING, **preload.environment(preload.CUDA_RUNTIMES))
    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["ran_on"] for row in rows(tmp_path)} == {"simulator"}


def test_one_device_skips_the_cases_that_need_two(verify, tmp_path):
    simulator = preload.environment(preload.CUDA_RUNTIMES)
    assert verify("--devices", "1", **WORKING, **simulator).returncode == 0
    skipped = {row["name"] for row in rows(tmp_path) if row["status"] == "SKIPPED"}
    assert skipped and all(name.endswith("@second-device") for name in skipped)


@pytest.mark.parametrize(
    ("device", "chosen"),
    [
        ("sm_75", []),
        ("sm_86", ["sm_80"]),
        ("sm_90", ["sm_90"]),
        ("sm_120", ["sm_100"]),
        ("", ["ivcore10"]),
    ],
)
def test_the_newest_target_that_can_run_is_chosen(device, chosen):
    archs = ("sm_100", "sm_80", "sm_90", "ivcore10")
    targets = [SimpleNamespace(manifest=SimpleNamespace(arch=arch)) for arch in archs]
    assert [target.manifest.arch for target in fitting(targets, Gpu("", device))] == chosen


@pytest.mark.parametrize(("device", "chosen"), [("sm_90", "sm_90a"), ("sm_100", "sm_90")])
def test_an_h100_prefers_its_own_kernels_and_no_other_chip_runs_them(device, chosen):
    targets = [SimpleNamespace(manifest=SimpleNamespace(arch=arch)) for arch in ("sm_90", "sm_90a")]
    assert [target.manifest.arch for target in fitting(targets, Gpu("", device))] == [chosen]
