"""The modules cross-compiled for aarch64, in Debian's arm64 Python under qemu."""

import shlex
import sys

import pytest

from checkouts import copy_checkout
from portability.hosts import (
    cmake_build,
    installed_by_ci,
    program,
    run_sample,
    verify_sample,
    x86_only,
)
from programs import ROOT

pytestmark = x86_only


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """A script that stands for the foreign interpreter."""
    root = installed_by_ci("aarch64")
    folder = tmp_path_factory.mktemp("arm64")
    # The first Armv8.0 cores, so that no later instruction slips in.
    command = ["env", f"PYTHONHOME={root}/usr", f"PYTHONPATH={ROOT}/python"]
    command += [program("qemu-aarch64"), "-L", str(root)]
    script = folder / "python"
    line = shlex.join([*command, f"{root}/usr/bin/python3"])
    script.write_text(f'#!/bin/sh\nexport QEMU_CPU="${{QEMU_CPU:-cortex-a57}}"\nexec {line} "$@"\n')
    script.chmod(0o755)
    return script


def cross_build(folder, python, checkout):
    includes = installed_by_ci("aarch64") / "usr/include"
    return cmake_build(
        folder,
        python,
        root=checkout,
        CMAKE_SYSTEM_NAME="Linux",
        CMAKE_SYSTEM_PROCESSOR="aarch64",
        CMAKE_CXX_COMPILER=program("aarch64-linux-gnu-g++"),
        CMAKE_CXX_FLAGS=f"-idirafter {includes}",  # Debian keeps pyconfig.h by architecture
        CMAKE_CXX_FLAGS_RELEASE="-O1",
        Python_INCLUDE_DIR=next(includes.glob("python3.*")),
    )


@pytest.fixture(scope="module")
def target(tmp_path_factory, python, checkout):
    return cross_build(tmp_path_factory.mktemp("aarch64"), python, checkout)


@pytest.mark.parametrize(
    ("forced", "isa", "count"), [("", "neon", 20), ("baseline", "baseline", 4)]
)
def test_the_kernels_are_right(python, checkout, target, forced, isa, count):
    ran = verify_sample([python], target, count, 4096, root=checkout, KERNELPROOF_CPU_ISA=forced)
    assert ran == ("aarch64", isa)


def test_the_matrix_core_is_right_on_the_bf16_instructions(python, tmp_path):
    root = copy_checkout(tmp_path / "checkout", ("attention",))
    target = cross_build(tmp_path, python, root)
    report = run_sample([python], target, 30, 4096, "--dtype", "bf16", QEMU_CPU="max,sve=off")
    assert report["isa"] == "neonbf16" and len(report["verdicts"]) >= 30


@pytest.mark.soak
@pytest.mark.parametrize("checkout", [None], ids=["whole"], indirect=True)
@pytest.mark.parametrize(("cpu", "isa"), [("cortex-a57", "neon"), ("max,sve=off", "neonbf16")])
def test_the_whole_quick_suite(python, checkout, target, cpu, isa):
    every = sys.maxsize, sys.maxsize, "--combinations"
    ran = verify_sample([python], target, *every, root=checkout, QEMU_CPU=cpu)
    assert ran == ("aarch64", isa)
