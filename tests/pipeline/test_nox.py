"""The sessions, on a host that has what they import and on one that does not."""

import importlib.metadata
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from programs import ROOT, run


def nox(*arguments, **options):
    command = (sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", *arguments)
    return run(*command, PIP_NO_INDEX=1, PIP_FIND_LINKS=None, **options)


def test_flags_and_paths_pass_through_and_nothing_is_installed(prebuilt, tmp_path):
    flags = ("--prebuilt", "prebuilt", "--only", "moe_compute_index", "--json", "rows.json")
    done = nox("-s", "verify-cpu", "--", *flags, cwd=tmp_path)
    assert "pip" not in done.stderr
    assert '"GREEN"' in (tmp_path / "rows.json").read_text()


def test_a_session_says_the_status_that_nox_folds(tmp_path):
    done = nox("-s", "build", "--", "--backend", "tpu", status=1, cwd=tmp_path)
    assert "kernelproof build exited with status 2" in done.stderr
    assert " pip " not in done.stderr


def test_the_sessions_that_scripts_name_exist():
    listed = nox("--list").stdout.split()
    verifying = [f"verify-{name}" for name in ("cpu", "cuda", "hip", "npu", "tp")]
    assert {"build", "bench", "lint", "tests", "toolchain", *verifying} <= set(listed)


@pytest.fixture(scope="module")
def noxfile():
    return runpy.run_path(str(ROOT / "noxfile.py"))


@pytest.fixture
def installs(noxfile, monkeypatch):
    """What pip would be asked for, and held to, on a host with these packages."""

    def ask(requirements, **present):
        def version(name):
            if name not in present:
                raise importlib.metadata.PackageNotFoundError(name)
            return present[name]

        def pip(*command, **_):
            at = command.index("--constraint")
            calls.append((list(command[at + 2 :]), Path(command[at + 1]).read_text().split()))

        calls = []
        monkeypatch.setattr(importlib.metadata, "version", version)
        noxfile["_need"](SimpleNamespace(run=pip), requirements)
        return calls

    return ask


def test_a_vendors_torch_and_an_old_numpy_are_kept(installs):
    vendor = {"torch": "2.1.1+corex.3.2.3", "numpy": "1.21.6"}
    assert installs(["torch==2.13.0", "numpy>=1.22"], **vendor) == []
    assert installs(["torch==2.13.0", "ml_dtypes"], **vendor) == [
        (["ml_dtypes"], ["numpy==1.21.6", "torch==2.1.1+corex.3.2.3"])
    ]


def test_only_what_is_absent_or_too_old_is_installed(installs):
    wanted = ["pybind11>=2.12", "rich", "ninja", "colorama; os_name == 'nt'"]
    assert installs(wanted, pybind11="2.10.4", rich="12.0") == [(["pybind11>=2.12", "ninja"], [])]
