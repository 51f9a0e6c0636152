"""NVIDIA's compiler, from a toolkit or from its wheels."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._cuda_releases import objection
from kernelproof.builder.toolchains._host import version_text
from kernelproof.prebuilt.choose import capability
from kernelproof.prebuilt.find import cuda_program_folders
from kernelproof.prebuilt.gpus import Release

DEFAULT_ARCH = "sm_80"
SIMULATED = 80  # newer chips get their machine code from the PTX that the simulator runs
HOPPER = "sm_90a"  # which has kernels of its own


@dataclass(frozen=True)
class Nvcc:
    path: str
    release: Release
    version: str
    runtime: Path


def builds_for(arch: str) -> bool:
    return arch == HOPPER or bool(re.fullmatch(r"sm_\d{2,3}", arch))


def find_paths() -> list[str]:
    """Every nvcc of this host, or only the one that CUDACXX names."""
    if named := os.environ.get("CUDACXX"):
        if path := shutil.which(named):
            return [str(Path(path).absolute())]
        raise MissingToolchainError(f"CUDACXX is {named!r}, which is not a program. Correct it.")
    paths: dict[Path, str] = {}
    for folder in cuda_program_folders():
        if path := shutil.which("nvcc", path=folder or os.curdir):
            paths.setdefault(Path(path).resolve(), str(Path(path).absolute()))
    return [*paths.values()]


def find(arch: str, driver: Release | None) -> Nvcc:
    """The first that builds for this chip, and whose code this driver runs."""
    causes = []
    for path in find_paths():
        try:
            return _examine(path, arch, driver)
        except MissingToolchainError as error:
            causes.append(str(error))
    if os.environ.get("CUDACXX"):
        advice = "Correct CUDACXX, or unset it and run"
    else:
        advice = "Set CUDA_HOME to a toolkit that suits, or run"
    command = f"`nox -s toolchain -- --backend cuda --arch {arch}`."
    raise MissingToolchainError(" ".join([*(causes or ["there is no nvcc."]), advice, command]))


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


def _examine(path: str, arch: str, driver: Release | None) -> Nvcc:
    found = re.search(r"release (\d+)\.(\d+), V([\d.]+)", version_text(path))
    if not found:
        raise MissingToolchainError(f"{path} does not say which CUDA release it is.")
    release = int(found[1]), int(found[2])
    if cause := objection(release, arch, driver):
        raise MissingToolchainError(f"{path} is of CUDA {found[3]}: {cause}.")
    return Nvcc(path, release, found[3], _runtime(path, release[0]))


def recipe(nvcc: Nvcc, arch: str) -> Recipe:
    chip = capability(arch)
    virtual = f"compute_{arch[3:] if arch == HOPPER else min(chip, SIMULATED)}"
    flags = [
        *("-gencode", f"arch={virtual},code={arch}", "-gencode", f"arch={virtual},code={virtual}"),
        "--compress-mode=none" if nvcc.release >= (12, 8) else "--no-compress",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        *(["-DKP_MATRIX"] if chip >= SIMULATED else []),
        *(["-DKP_HOPPER"] if arch == HOPPER else []),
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
