"""Someone else's kernels that launch on the simulator, under --impl and kernelproof.testing."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from ascend.tools import verify
from ascend.workplace import workplace  # noqa: F401
from kernelproof import testing
from kernelproof.cli import main
from kernelproof.files import import_file
from kernelproof.impls.foreign.subjects import Foreign
from sim.tools import SIMULATED, build, kernelproof_sim
from verifier.tools import norm_file, write

RIGHT, RACE, TRAP = range(3)
PLAIN = "/rms_norm/plain/fp32"
CASE = ("--only", PLAIN, "--skip", "fused,@")

FILE = """
import contextlib, ctypes, subprocess
import numpy as np
from kernelproof import sim
ARRAYS = {arrays!r}
mistakes = iter({mistakes!r})

def by_library(y, x, w, eps, mistake):
    pointers = [ctypes.c_void_p(each.ctypes.data) for each in (y, x, w)]
    ctypes.CDLL({library!r}).run(*pointers, *x.shape, ctypes.c_float(eps), mistake)

def by_launch(y, x, w, eps, mistake):
    sim.launch(open({ptx!r}).read(), "normalise", len(x), 32, y, x, w, x.shape[1], eps, mistake)

def by_launch_whose_error_is_swallowed(y, x, w, eps, mistake):
    with contextlib.suppress(Exception):
        by_launch(y, x, w, eps, mistake)
    by_launch(y, x, w, eps, 0)

def by_launch_that_exits(*arguments):
    try:
        by_launch(*arguments)
    except Exception:
        raise SystemExit(1)

def by_child(y, x, w, eps, mistake):
    subprocess.run([{program!r}, "overrun" if mistake else "launch"])
    y[...] = x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w

def rms_norm(output, input, weight, eps=1e-6):
    output, input, weight = map(np.asarray, (output, input, weight))
    if output.dtype != np.float32:
        raise NotImplementedError
    if output.size:
        x = np.ascontiguousarray(input).reshape(-1, input.shape[-1])
        y = np.zeros_like(x)
        {way}(y, x, weight.copy(), eps, next(mistakes, {mistake}))
        output[...] = y.reshape(output.shape)
"""


def kernels(way, mistake=RIGHT, first=(), arrays="numpy"):
    built = {
        "library": str(build("norm", *SIMULATED, "-shared", "-Xcompiler", "-fPIC")),
        "ptx": str(build("norm", "-ptx", "-arch=sm_80", "-lineinfo")),
        "program": str(build("endings", *SIMULATED)),
    }
    text = FILE.format(way=way, mistake=mistake, mistakes=first, arrays=arrays, **built)
    return write("kernels.py", text)


def verdicts(rows):
    return [(row["status"], row["ran_on"]) for row in rows]


@pytest.mark.parametrize(
    ("way", "flags", "finding"),
    [
        ("by_launch", (), "shared-race"),
        ("by_launch_whose_error_is_swallowed", (), "shared-race"),
        ("by_launch_that_exits", (), "shared-race"),
        ("by_library", ("--on", "sim"), "shared-race"),
        ("by_child", ("--on", "sim"), "out-of-bounds"),
    ],
)
def test_the_row_says_simulator_and_a_finding_is_a_fault(capsys, way, flags, finding):
    right = verify(capsys, "--impl", kernels(way), *CASE, *flags)
    assert (right.status, verdicts(right.rows)) == (0, [("GREEN", "simulator")])
    assert "hardware" not in right.out

    wrong = verify(capsys, "--impl", kernels(way, RACE), *CASE, *flags)
    assert (wrong.status, verdicts(wrong.rows)) == (1, [("FAULT", "simulator")])
    assert finding in wrong.rows[0]["detail"]
    assert main(shlex.split(wrong.rows[0]["replay"])[1:]) == 1
    assert finding in capsys.readouterr().out


@pytest.mark.parametrize(
    ("mistake", "status", "verdict"), [(RIGHT, 0, "GREEN"), (RACE, 1, "FAULT")]
)
def test_under_kernelproof_sim(mistake, status, verdict):
    command = [sys.executable, "-m", "kernelproof", "verify", "--json", "report.json", *CASE]
    done = kernelproof_sim("--", *command, "--impl", kernels("by_library", mistake))
    assert done.returncode == status, done.stderr
    assert verdicts(json.loads(Path("report.json").read_text())) == [(verdict, "simulator")]


def test_torch_tensors(capsys):
    pytest.importorskip("torch")
    run = verify(capsys, "--impl", kernels("by_launch", RACE, arrays="torch"), *CASE)
    assert verdicts(run.rows) == [("FAULT", "simulator")]


def test_a_trap_is_not_held_against_the_next_case(capsys, monkeypatch):
    monkeypatch.setattr(Foreign, "workers_per_device", 1)
    flags = ("--on", "sim", "--only", PLAIN, "--skip", "fused")
    run = verify(capsys, "--impl", kernels("by_library", first=(TRAP,)), *flags)
    assert sorted(verdicts(run.rows)) == [("FAULT", "simulator"), ("GREEN", "simulator")]


def test_each_op_says_where_it_ran_even_for_cases_that_launch_nothing(capsys):
    on_the_host = """
def silu_and_mul(out, input):
    gate, up = np.split(input.astype(np.float32), 2, -1)
    out[...] = gate / (1 + np.exp(-gate)) * up
"""
    with Path(kernels("by_launch")).open("a") as file:
        file.write(on_the_host)
    flags = ("--only", "/rms_norm/plain/,silu_and_mul/plain/fp32", "--skip", "fused,@")
    rows = verify(capsys, "--impl", "kernels.py", *flags).rows
    assert {(row["family"], row["status"], row["ran_on"]) for row in rows} == {
        ("rms_norm", "GREEN", "simulator"),
        ("rms_norm", "REJECTED", "simulator"),
        ("silu_and_mul", "GREEN", "hardware"),
    }


def test_a_finding_as_the_file_is_imported(capsys):
    with Path(kernels("by_launch")).open("a") as file:
        file.write("x = np.ones((1, 64), np.float32)\n")
        file.write(f"by_launch_whose_error_is_swallowed(x.copy(), x, x[0], 1e-6, {RACE})\n")
    [row] = verify(capsys, "--impl", "kernels.py", *CASE).rows
    assert (row["status"], "as it was imported: shared-race" in row["detail"]) == ("FAULT", True)


def test_on_sim_is_refused_where_nothing_would_be_simulated(capsys, monkeypatch):
    for impl, cause in [
        (norm_file(), "launched nothing on the simulator"),
        ("torch", "--on sim does not apply"),
    ]:
        run = verify(capsys, "--impl", impl, *CASE, "--on", "sim")
        assert (run.status, cause in run.err) == (2, True), run.err

    monkeypatch.setenv("KERNELPROOF_ON", "sim")
    assert verdicts(verify(capsys, "--impl", norm_file(), *CASE).rows) == [("GREEN", "hardware")]


@pytest.mark.parametrize("flags", [(), ("--on", "sim")])
def test_torchs_cpu_build_is_named_as_the_obstacle(capsys, flags):
    write("gpu.py", "DEVICE = 'cuda'\ndef rms_norm(*arguments): ...")
    run = verify(capsys, "--impl", "gpu.py", *CASE, *flags)
    assert (run.status, "this is its CPU build" in run.err) == (3, True), run.err


@pytest.mark.parametrize("way", ["by_launch", "by_launch_whose_error_is_swallowed"])
def test_in_a_users_own_tests(way):
    [check] = testing.checks("rms_norm", only=PLAIN, skip="@")
    kernel = import_file(Path(kernels(way, first=(RACE,)))).rms_norm
    with pytest.raises(AssertionError, match=r"(?s)FAULT.*shared-race"):
        check(kernel, arrays="numpy")
    assert check(kernel, arrays="numpy").ran_on == "simulator"
    on_the_host = import_file(Path(norm_file(name="host.py"))).rms_norm
    assert check(on_the_host, arrays="numpy").ran_on == "hardware"


def test_in_a_users_own_tests_a_case_that_launches_nothing_follows_its_op():
    checks = testing.checks("rms_norm", only="rms_norm/plain/", skip="@,declined")
    rows = testing.assert_passes(
        import_file(Path(kernels("by_launch"))).rms_norm, checks, arrays="numpy"
    )
    assert {(str(row.status), row.ran_on) for row in rows} == {
        ("GREEN", "simulator"),
        ("REJECTED", "simulator"),
    }
