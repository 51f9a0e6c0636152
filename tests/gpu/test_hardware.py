"""`kernelproof hardware`, with a mock driver and sanitizer around the simulator."""

import json
import os
import re
import sys

import pytest

from gpu import mock_driver, mock_sanitizer
from gpu.simulated import cuda_target
from kernelproof.catalog import all_specs
from kernelproof.hardware import SANITIZED
from kernelproof.sim import preload
from kernelproof.verify.select import select

TOOLS = ("memcheck", "racecheck", "synccheck")
ONLY_MEMCHECK = ("--without", "torch,racecheck,synccheck,bench")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return mock_driver.install(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def hardware(tmp_path, driver):
    if cuda_target().manifest.arch != "sm_80":
        pytest.skip("it would build another target")
    for absent in ("nox", "rich", "ml_dtypes", "torch"):
        (tmp_path / f"{absent}.py").write_text(f"raise ModuleNotFoundError(name={absent!r})")
    mock = f'exec {sys.executable} {mock_sanitizer.__file__} "$@"'
    mock_driver.script(tmp_path / "bin/compute-sanitizer", mock)

    def run(*flags, only="moe_compute_index/plain", **variables):
        host = {
            "LD_LIBRARY_PATH": driver,
            "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
            "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}",
            "MOCK_DEVICES": 2,
            "MOCK_ARCH": 80,
            **preload.environment(preload.CUDA_RUNTIMES),
        }
        flags = ("hardware", "--only", only, *flags)
        done = mock_driver.kernelproof(*flags, cwd=tmp_path, **host | variables)
        return done.returncode, done.stdout + done.stderr

    return run


def test_the_sanitizers_get_few_cases_and_every_op():
    cases = select(SANITIZED)
    assert len(cases) < 1000 and {case.op for case in cases} == set(all_specs())


def test_each_tool_catches_its_own_planted_fault_and_only_numpy_is_needed(hardware, tmp_path):
    status, said = hardware("--without", "torch", "--out", "100%", only="moe_compute_index")
    assert status == 0, said
    for step in ("verify", *TOOLS, "bench"):
        assert f"{step}: passed" in said
    assert "torch tensors: left out by --without torch" in said
    for report in ("verify", *TOOLS):
        rows = json.loads((tmp_path / f"100%/{report}.json").read_text())
        assert {row["status"] for row in rows} == {"GREEN"}
    for tool, fault in zip(TOOLS, ("overrun", "race", "wrong_mask"), strict=True):
        for log in (f"{tool}-planted.log", f"{tool}.log"):
            assert f"kernelproof_planted_{fault}" in (tmp_path / "100%" / log).read_text()


@pytest.mark.parametrize(("defect", "cause"), [("blind", "missed"), ("silent", "no summary")])
def test_a_tool_that_sees_nothing_fails_before_the_cases(hardware, tmp_path, defect, cause):
    out = tmp_path / "reports/hardware"
    out.mkdir(parents=True)
    for log in ("memcheck-planted.log", "memcheck.log", "memcheck.json"):  # of an earlier pass
        (out / log).write_text("========= kernelproof_planted_x\n========= ERROR SUMMARY: 1 error")
    status, said = hardware("--without", "torch,bench", MOCK_SANITIZER=defect)
    assert status == 1, said
    for tool in TOOLS:
        assert re.search(rf"{tool}: FAILED .*{cause}", said), said
        assert not list(out.glob(f"{tool}.*"))


@pytest.mark.parametrize(
    ("defect", "cause"),
    [
        ("blind", "missed the planted fault"),
        ("cut", "no summary"),
        ("finding", "it reports: Invalid __global__ write"),
        ("unlisted", "other errors than the planted fault's"),
        ("status", "ended with status 3"),
    ],
)
def test_the_run_of_the_cases_needs_evidence_of_its_own(hardware, defect, cause):
    status, said = hardware(*ONLY_MEMCHECK, MOCK_SANITIZER=f"{defect} later")
    assert status == 1, said
    assert re.search(rf"memcheck: FAILED .*{cause}.*/memcheck\.log", said), said


def test_a_step_that_cannot_run_is_no_pass(hardware, tmp_path):
    # This host's own toolkit may have a sanitizer.
    hide = "shutil.which = lambda name, **k: None if 'sanitizer' in name else which(name, **k)"
    (tmp_path / "sitecustomize.py").write_text(f"import shutil\nwhich = shutil.which\n{hide}")
    status, said = hardware("--without", "bench")
    assert status == 1, said
    assert re.search(r"torch tensors: NOT RUN.*pass --without torch\n", said), said
    assert len(re.findall(r"check: NOT RUN.*pass --without sanitizer\n", said)) == 3
    assert hardware("--without", "torch,sanitizer,bench")[0] == 0


def test_arch_chooses_the_target(hardware, tmp_path):
    status, said = hardware("--arch", "sm80", "--without", "torch,sanitizer,bench", MOCK_ARCH=90)
    assert status == 0, said
    rows = json.loads((tmp_path / "reports/hardware/verify.json").read_text())
    assert all("-sm80 " in row["replay"] for row in rows)


@pytest.mark.parametrize(
    ("flags", "variables", "due", "cause"),
    [
        (("--backend", "cuda"), {"MOCK_STATUS": 100}, 3, "there is no GPU"),
        (("--arch", "sm_90"), {}, 3, "no visible GPU runs code for sm_90"),
        (("--arch", "sm_80,gfx950"), {}, 2, "'gfx950' is not an architecture of cuda"),
        (("--without", "verify"), {}, 2, "none of torch, sanitizer"),
        (("--out", "nox.py"), {}, 2, "nox.py is not a folder"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_build(hardware, flags, variables, due, cause):
    status, said = hardware(*flags, **variables)
    assert (status, len(said.splitlines())) == (due, 1), said
    assert cause in said
