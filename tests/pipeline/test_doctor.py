"""`kernelproof doctor` names what is wrong, and the fix."""

import importlib
import json
import os

import pytest

from kernelproof.builder import toolchains
from kernelproof.errors import DeviceError
from kernelproof.impls import cpu
from kernelproof.prebuilt.find import BACKENDS
from programs import kernelproof


@pytest.fixture
def doctor(command, prebuilt):
    def lines(state, status):
        printed = command("doctor", "--backend", "cpu", "--prebuilt", prebuilt, status=status)
        return "\n".join(line for line in printed.out.splitlines() if line.split()[0] == state)

    return lines


def test_it_covers_every_back_end_and_runs_each_staged_one(command):
    lines = command("doctor", status=0).out.splitlines()
    assert {"host", *toolchains.names()} <= set(lines)
    assert any("cpu-" in line and "is GREEN on hardware" in line for line in lines)
    assert lines[-1] == "No problem found."


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_back_end_can_list_its_devices(backend):
    devices = importlib.import_module(f"kernelproof.impls.{backend}").visible_devices()
    assert all(isinstance(device, str) for device in devices)
    assert devices or backend != "cpu"


def test_a_missing_compiler_is_no_problem_for_a_staged_build(doctor, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "CXX is 'no-such-compiler', which is not a program" in doctor("absent", status=0)


def test_a_damaged_build(doctor, target):
    (target / "xllm_moe.so").write_bytes(b"")
    assert "xllm_moe.so is truncated or edited" in doctor("PROBLEM", status=1)


def test_a_device_with_no_build(doctor, target):
    target.rename(target.with_name(".away"))
    assert "nox -s build -- --backend cpu" in doctor("PROBLEM", status=1)


def test_a_build_that_does_not_run_here(doctor, monkeypatch):
    monkeypatch.setenv("KERNELPROOF_CPU_ISA", "mmx")
    assert "KERNELPROOF_CPU_ISA is 'mmx'" in doctor("PROBLEM", status=1)


def test_a_broken_driver(doctor, monkeypatch):
    def broken():
        raise DeviceError("the driver is\x1b[2J too old")

    monkeypatch.setattr(cpu, "visible_devices", broken)
    assert doctor("PROBLEM", status=1) == r"  PROBLEM  device: the driver is\x1b[2J too old"


def test_it_runs_without_numpy(tmp_path, prebuilt):
    (tmp_path / "numpy.py").write_text("raise ModuleNotFoundError('it is hidden', name='numpy')")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    done = kernelproof("doctor", "--prebuilt", prebuilt, status=1, PYTHONPATH=path)
    assert "Run `pip install numpy`" in done.stdout
    assert done.stdout.endswith("1 problem.\n")
    said = kernelproof("verify", status=2, PYTHONPATH=path).stderr
    assert said == "kernelproof: this needs numpy. Run `pip install numpy`.\n"


def test_a_missing_ml_dtypes_is_not_blamed_on_the_kernels(tmp_path, prebuilt):
    (tmp_path / "ml_dtypes.py").write_text("raise ModuleNotFoundError(name='ml_dtypes')")
    flags = ("--prebuilt", prebuilt, "--only", "block_copy", "--json", "rows.json")
    done = kernelproof("verify", *flags, cwd=tmp_path, status=1)  # whose modules come first
    assert "--skip /bf16,/fp8" in done.stdout
    skipped = [
        row for row in json.loads((tmp_path / "rows.json").read_text()) if row["status"] != "GREEN"
    ]
    assert "bf16" in {row["dtype"] for row in skipped}
    assert all("pip install ml_dtypes" in row["detail"] for row in skipped)
