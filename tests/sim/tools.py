"""Compiling the tests' CUDA code, and running it on the simulator."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from kernelproof.sim import Module
from kernelproof.sim.ptxas import find_ptxas

PROGRAMS = Path(__file__).parent / "programs"
SIMULATED = ("-cudart", "shared", "--compress-mode=none", "-arch=sm_80", "-lineinfo")
_SCRATCH = tempfile.TemporaryDirectory(prefix="kernelproof-tests-")


def need(present: object, what: str) -> None:
    """CI installs every toolchain, so there a missing one is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need_module(name: str) -> None:
    need(importlib.util.find_spec(name), name)


def nvcc() -> str:
    found = shutil.which("nvcc") or shutil.which("nvcc", path=Path(find_ptxas() or "").parent)
    need(found, "nvcc")
    return str(found)


@cache
def build(name: str, *flags: str) -> Path:
    """Compiles a file of `programs`, once for each set of flags."""
    output = Path(_SCRATCH.name, f"{name}-{hashlib.sha256(repr(flags).encode()).hexdigest()[:8]}")
    command = [nvcc(), "-std=c++17", *flags, *_link_flags(), PROGRAMS / f"{name}.cu", "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return output


@cache
def _link_flags() -> tuple[str, ...]:
    """NVIDIA's wheels have the runtime in `lib`, and under its versioned name only."""
    folder = Path(nvcc()).resolve().parents[1] / "lib"
    runtimes = sorted(folder.glob("libcudart.so.*"))
    if not runtimes:
        return ()
    Path(_SCRATCH.name, "libcudart.so").symlink_to(runtimes[0])
    return ("-L", _SCRATCH.name, "-L", str(folder))


@cache
def kernels(name: str, *flags: str) -> Module:
    return Module(build(name, "-ptx", "-arch=sm_80", "-lineinfo", *flags).read_text())


def line_of(name: str, marker: str) -> str:
    """The line that ends in this comment, as findings give it."""
    path = PROGRAMS / f"{name}.cu"
    lines = path.read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"// {marker}")]
    return f"{path}:{number}"


def kernelproof_sim(*arguments: object, **variables: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "kernelproof", "sim", *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def ptx_kernel(body: str, parameters: str = "", declarations: str = "") -> str:
    """A module with the one kernel `k`."""
    return (
        ".version 8.0\n.target sm_80\n.address_size 64\n"
        f"{declarations}\n.visible .entry k({parameters})\n{{\n{body}\nret;\n}}\n"
    )
