"""Compiling the tests' CUDA code, and running it on the simulator."""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from ml_dtypes import bfloat16

from kernelproof.prebuilt.find import find_cuda_program
from kernelproof.sim import Module
from needs import need
from programs import ROOT, run

PROGRAMS = Path(__file__).parent / "programs"
SIMULATED = ("-cudart", "shared", "--compress-mode=none", "-arch=sm_80", "-lineinfo")
DTYPES = {"fp64": np.float64, "fp32": np.float32, "fp16": np.float16, "bf16": bfloat16}
DTYPES |= {"i8": np.int8, "i32": np.int32, "i64": np.int64}
_BUILT = ROOT / "build" / "test-programs"


def nvcc() -> str:
    return need(find_cuda_program("nvcc"), "nvcc")


def compiled(command: list[Any], source: Path, headers: Iterable[Path]) -> Path:
    """What the command makes of the source. Test processes share it, as do later runs."""
    inputs = [command, Path(command[0]).stat().st_mtime, source]
    inputs += [path.read_bytes() for path in (source, *sorted(headers))]
    output = _BUILT / f"{source.stem}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    _BUILT.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            run(*command, source, "-o", output.with_suffix(".partial"))
            output.with_suffix(".partial").rename(output)
    return output


@cache
def build(name: str, *flags: str, compiler: Path | None = None) -> Path:
    """Compiles a file of `programs`."""
    command = [compiler or nvcc(), "-std=c++17", *flags, *([] if compiler else link_flags())]
    return compiled(command, PROGRAMS / f"{name}.cu", PROGRAMS.glob("*.h"))


def link_flags() -> list[str]:
    """NVIDIA's wheels have the runtime in `lib`, and under its versioned name only."""
    folder = Path(nvcc()).resolve().parents[1] / "lib"
    runtimes = sorted(folder.glob("libcudart.so.*"))
    if not runtimes:
        return []
    _BUILT.mkdir(parents=True, exist_ok=True)
    link = _BUILT / f"libcudart.so.{os.getpid()}"
    link.symlink_to(runtimes[0])
    link.replace(_BUILT / "libcudart.so")
    return ["-L", str(_BUILT), "-L", str(folder)]


@cache
def kernels(name: str, *flags: str) -> Module:
    return Module(build(name, "-ptx", "-arch=sm_80", "-lineinfo", *flags).read_text())


def scenarios(program: str) -> list[str]:
    return re.findall(r"^SCENARIO\((\w+)\)", (PROGRAMS / f"{program}.cu").read_text(), re.M)


def line_of(name: str, marker: str) -> str:
    return marked_line(PROGRAMS / f"{name}.cu", marker)


def marked_line(path: Path, marker: str) -> str:
    """The line that ends in this comment, as findings give it."""
    lines, endings = path.read_text().splitlines(), (f"// {marker}", f"# {marker}")
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(endings)]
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
