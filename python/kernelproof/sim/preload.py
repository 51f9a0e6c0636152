"""Putting the simulator in the place of a vendor's runtime, in a child process."""

import os
from pathlib import Path

from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_target
from kernelproof.sim import amd

SIMULATOR = "libkernelproof_sim.so"
CUDA_RUNTIMES = ("libcudart.so.13", "libcudart.so.12")
CHIP_VARIABLE = "KERNELPROOF_SIM_ARCH"
DRIVER = "libcuda.so.1"
EVERY_VENDOR = (*CUDA_RUNTIMES, DRIVER, *amd.RUNTIMES)
GUEST = {"KERNELPROOF_SIM_GUEST": str(Path(__file__).with_name("guest") / "__init__.py")}


def library(soname: str, prebuilt: Path | None = None) -> Path:
    """The staged file of that name, checked against its manifest."""
    target = find_target("sim", prebuilt)
    if soname not in target.manifest.files:
        known = ", ".join(target.manifest.files)
        raise BuildError(f"the simulator has no stand-in for {soname}: {target.path} has {known}")
    return target.path / soname


def environment(
    soname: str | tuple[str, ...],
    devices: int = 2,
    threads: int | None = None,
    prebuilt: Path | None = None,
) -> dict[str, str]:
    """The variables to add to a child's environment. `threads` defaults to every core."""
    names = [soname] if isinstance(soname, str) else soname
    paths = [library(name, prebuilt) for name in (*names, SIMULATOR)]
    variables = {"KERNELPROOF_SIM_DEVICES": str(devices)}
    if threads is not None:
        variables["KERNELPROOF_SIM_THREADS"] = str(threads)

    preloads = [str(path) for path in paths]
    folder = str(paths[0].parent)
    if ":" in folder:
        raise BuildError(f"cannot preload from {folder}: move it to a path without a colon")
    if " " in folder:  # LD_PRELOAD is split at spaces, and LD_LIBRARY_PATH is not
        preloads = [path.name for path in paths]
        variables["LD_LIBRARY_PATH"] = joined(folder, os.environ.get("LD_LIBRARY_PATH"))

    # After what is there already: a sanitizer's runtime has to come first.
    variables["LD_PRELOAD"] = joined(os.environ.get("LD_PRELOAD"), *preloads)
    return variables


def for_any_program(
    devices: int = 2, threads: int | None = None, prebuilt: Path | None = None, *more: str
) -> dict[str, str]:
    """Every vendor's calls go to the simulator, and Python's libraries are fitted to it."""
    return environment((*EVERY_VENDOR, *more), devices, threads, prebuilt) | GUEST


def joined(*paths: str | None) -> str:
    return ":".join(dict.fromkeys(filter(None, paths)))
