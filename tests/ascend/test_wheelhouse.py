"""A wheelhouse that is filled here must be enough for a host with no network."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ascend.namespace import isolated
from ascend.tools import ROOT, copy_of_checkout, only, stand_in


def fill(*flags):
    command = [sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "-s", "wheelhouse"]
    return subprocess.run([*command, "--", *flags], capture_output=True, text=True)


def test_make_needs_nothing_but_the_wheelhouse():
    make = isolated("make", "WHEELHOUSE=../the wheels", f"PYTHON={sys.executable}", ".venv/.ready")
    filled = fill("--out", "the wheels")
    assert filled.returncode == 0, filled.stderr

    checkout = copy_of_checkout(Path("checkout").absolute())
    kept = {name: v for name, v in os.environ.items() if not name.startswith(("PIP_", "PYTHON"))}
    bare = {**kept, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_COMPILE": "0", "MAKEFLAGS": ""}
    subprocess.run(make, cwd=checkout, env=bare, check=True)
    nox = isolated(".venv/bin/python", "-m", "nox", "-s", "verify-npu", "--", "--on", "sim")
    flags = ["--prebuilt", stand_in().parent, *only([64])]
    subprocess.run([*nox, *flags], cwd=checkout, env=bare, check=True)
    assert '"GREEN"' in (checkout / "reports/npu.json").read_text()


def test_another_hosts_wheels_include_what_only_its_python_needs():
    filled = fill("--platform", "aarch64", "--python", "3.10")
    assert filled.returncode == 0, filled.stderr
    wheels = {path.name.partition("-")[0]: path.name for path in Path("wheelhouse").iterdir()}
    assert {"nox", "scikit_build_core", "cmake", "ninja", "tomli", "exceptiongroup"} <= set(wheels)
    assert "cp310" in wheels["numpy"]
    assert all(name.endswith(("-any.whl", "aarch64.whl")) for name in wheels.values())


@pytest.mark.parametrize("flags", [("--platform", "win_amd64"), ("--python", "3.9")])
def test_an_unknown_host_is_refused(flags):
    refused = fill(*flags)
    assert (refused.returncode, f"{flags[1]}': expected" in refused.stdout) == (1, True)
    assert not Path("wheelhouse").exists()


def test_make_names_a_wheelhouse_that_is_not_there():
    done = subprocess.run(
        ["make", "-nC", ROOT, "WHEELHOUSE=absent"], capture_output=True, text=True
    )
    assert (done.returncode, "WHEELHOUSE=absent is not a folder" in done.stderr) == (2, True)
