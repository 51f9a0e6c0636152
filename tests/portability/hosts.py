"""Building the CPU kernels in other ways, and running them on other hosts."""

import json
import os
import platform
import shutil
import sys
from pathlib import Path

import pybind11
import pytest

from checkouts import is_whole
from kernelproof.catalog import all_specs
from needs import need
from programs import ROOT, run

x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host is not an x86")


def program(name):
    return need(shutil.which(name), name)


def installed_by_ci(name):
    path = ROOT / ".toolchains" / name
    need(path.exists(), f"{name} (see .ci/setup)")
    return path


def cmake_build(folder, python=sys.executable, install_with=(), root=ROOT, **defines):
    """The CPU target, built by the project's own CMake files. `python` loads and describes it."""
    defines = {
        "KP_BACKEND": "cpu",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_INSTALL_PREFIX": folder,
        "Python_EXECUTABLE": python,
        "pybind11_DIR": pybind11.get_cmake_dir(),
        **defines,
    }
    tree = folder / "tree"
    run("cmake", "-S", root, "-B", tree, *(f"-D{name}={value}" for name, value in defines.items()))
    run("cmake", "--build", tree, CMAKE_BUILD_PARALLEL_LEVEL=len(os.sched_getaffinity(0)))
    run("cmake", "--install", tree, **dict(install_with))
    (target,) = folder.glob("kernelproof/staged/*")
    return target


def run_sample(python, target, count, elements, *flags, **variables):
    script = Path(__file__).with_name("sample.py")
    size = ("--count", count, "--elements", elements)
    report = json.loads(run(*python, script, target, *size, *flags, **variables).stdout)
    assert [verdict for verdict in report["verdicts"] if verdict[2] != "GREEN"] == []
    return report


def verify_sample(python, target, count, elements, *flags, root=ROOT, **variables):
    """Every op of that checkout must pass. Returns the CPU and the instruction set that ran."""
    report = run_sample(python, target, count, elements, *flags, **variables)
    tried = {verdict[0] for verdict in report["verdicts"]}
    assert tried == set(all_specs()) if is_whole(root) else tried >= {"rms_norm", "moe_fused_topk"}
    return report["cpu"], report["isa"]
