"""NVIDIA's compiler, from a toolkit or from its wheels."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import version_text
from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import cuda_wheel_folders

DEFAULT_ARCH = "sm_80"
SIMULATED = 80  # newer chips get their machine code from the PTX that the simulator runs

# The parts must be of one release: ptxas refuses the PTX of a newer nvvm.
_WHEELS = [
    f"nvidia-{part}==13.0.*"
    for part in ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
]


@dataclass(frozen=True)
class Nvcc:
    path: str
    release: tuple[int, int]
    version: str
    runtime: Path


def builds_for(arch: str) -> bool:
    return bool(re.fullmatch(r"sm_\d{2,3}", arch))


def find_path() -> str | None:
    """CUDACXX, CUDA_HOME, PATH, the usual folder, then wheels."""
    if named := os.environ.get("CUDACXX"):
        if path := shutil.which(named):
            return str(Path(path).absolute())
        raise MissingToolchainError(f"CUDACXX is {named!r}, which is not a program. Correct it.")
    homes = filter(None, map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")))
    folders = [f"{home}/bin" for home in homes] + os.get_exec_path() + ["/usr/local/cuda/bin"]
    folders += map(str, cuda_wheel_folders())
    found = shutil.which("nvcc", path=os.pathsep.join(folders))
    return found and str(Path(found).absolute())


def _runtime(path: str, major: int) -> Path:
    """Asks nvcc where it lives, as the program on PATH may be a wrapper."""
    command = [path, "--dryrun", "-x", "cu", "-c", os.devnull]
    said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    roots = [*re.findall(r"^#\$ TOP=(.+)$", said, re.MULTILINE), Path(path).resolve().parents[1]]
    name = f"libcudart.so.{major}"
    for root in (*roots, "/usr"):
        for folder in ("lib64", "lib", "targets/*/lib", "lib/*-linux-gnu"):
            for found in Path(root).glob(f"{folder}/{name}"):
                return found.parent.resolve() / name
    raise MissingToolchainError(f"{path} has no {name} beside it. Install the CUDA runtime.")


def examine(path: str) -> Nvcc:
    found = re.search(r"release (\d+)\.(\d+), V([\d.]+)", version_text(path))
    if not found:
        raise MissingToolchainError(f"{path} does not say which CUDA release it is.")
    release = int(found[1]), int(found[2])
    if release < (12, 0):
        raise MissingToolchainError(
            f"{path} is of CUDA {found[3]}, and 12.0 is the oldest that builds. Set CUDACXX."
        )
    return Nvcc(path, release, found[3], _runtime(path, release[0]))


def recipe(nvcc: Nvcc, arch: str) -> Recipe:
    virtual = f"compute_{min(int(arch[3:]), SIMULATED)}"
    flags = [
        *("-gencode", f"arch={virtual},code={arch}", "-gencode", f"arch={virtual},code={virtual}"),
        "--compress-mode=none" if nvcc.release >= (12, 8) else "--no-compress",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        *(["-DKP_MATRIX"] if int(arch[3:]) >= SIMULATED else []),
        *(["-ccbin", host] if (host := os.environ.get("CUDAHOSTCXX")) else []),
        *shlex.split(os.environ.get("CUDAFLAGS", "")),
    ]
    defines = {
        "KP_GPU_COMPILER": nvcc.path,
        "KP_GPU_COMPILER_NAME": f"nvcc {nvcc.version}",
        "KP_GPU_FLAGS": ";".join(flags),
        "KP_GPU_RUNTIME": str(nvcc.runtime),
        "KP_STAGE_RUNTIME": "ON",
    }
    target = f"cuda-{nvcc.release[0]}.{nvcc.release[1]}-{arch.replace('_', '')}"
    return Recipe("cuda", target, arch, f"{nvcc.path}: {nvcc.version}", defines, ("sim",))


def install(folder: Path) -> None:
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--no-deps", "--target", partial, *_WHEELS], check=False).returncode:
        shutil.rmtree(partial, ignore_errors=True)
        raise BuildError("pip could not install NVIDIA's compiler wheels. Its message is above.")
    for runtime in partial.glob("nvidia/cu*/lib/libcudart.so.*"):  # a wheel cannot hold links
        runtime.with_name("libcudart.so").symlink_to(runtime.name)
        runtime.parent.with_name("lib64").symlink_to("lib")
    shutil.rmtree(folder, ignore_errors=True)
    partial.rename(folder)
