"""Compiling the tests' CUDA code, and running it on the simulator."""

import fcntl
import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from kernelproof.prebuilt.find import find_cuda_program
from kernelproof.sim import Module
from needs import need

PROGRAMS = Path(__file__).parent / "programs"
SIMULATED = ("-cudart", "shared", "--compress-mode=none", "-arch=sm_80", "-lineinfo")
DTYPES = {"fp64": np.float64, "fp32": np.float32, "fp16": np.float16, "bf16": bfloat16}
DTYPES |= {"i8": np.int8, "i32": np.int32, "i64": np.int64}
ROOT = Path(__file__).parents[2]
_BUILT = ROOT / "build" / "test-programs"


def nvcc() -> str:
    return need(find_cuda_program("nvcc"), "nvcc")


@cache
def build(name: str, *flags: str, compiler: Path | None = None) -> Path:
    """Compiles a file of `programs`. Test processes share the result, as do later runs."""
    source = PROGRAMS / f"{name}.cu"
    command = [compiler or nvcc(), "-std=c++17", *flags, source]
    inputs = [command, Path(command[0]).stat().st_mtime]
    inputs += [path.read_text() for path in (source, PROGRAMS / "expect.h")]
    output = _BUILT / f"{name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    _BUILT.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            partial = output.with_suffix(".partial")
            command += ["-o", partial, *([] if compiler else link_flags())]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 0, done.stderr
            partial.rename(output)
    return output


def link_flags() -> list[str]:
    """NVIDIA's wheels have the runtime in `lib`, and under its versioned name only."""
    folder = Path(nvcc()).resolve().parents[1] / "lib"
    runtimes = sorted(folder.glob("libcudart.so.*"))
    if not runtimes:
        return []
    link = _BUILT / f"libcudart.so.{os.getpid()}"
    link.symlink_to(runtimes[0])
    link.replace(_BUILT / "libcudart.so")
    return ["-L", str(_BUILT), "-L", str(folder)]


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
