"""Which CUDA release suits a driver and a chip, and installing its nvcc without root."""

import shutil
import subprocess
import sys
from pathlib import Path

from kernelproof.builder.stage import put_in_place
from kernelproof.builder.toolchains import MissingToolchainError
from kernelproof.errors import BuildError
from kernelproof.partial import hidden_beside
from kernelproof.prebuilt import host
from kernelproof.prebuilt.choose import capability
from kernelproof.prebuilt.gpus import Release, driver_lacks, named

OLDEST = (12, 0)
_OLDEST_CHIP = {12: 50, 13: 75}
_FIRST_RELEASE = {
    **dict.fromkeys((100, 101, 120), (12, 8)),
    **dict.fromkeys((103, 121), (12, 9)),
    **dict.fromkeys((88, 110), (13, 0)),
}
_RELEASES = ((13, 0), (12, 9), (12, 4))


def objection(release: Release, arch: str, driver: Release | None) -> str:
    """Why this release will not do, or "" if it will."""
    if release < OLDEST:
        return f"{named(OLDEST)} is the oldest that builds"
    chip = capability(arch)
    if chip < _OLDEST_CHIP[min(release[0], max(_OLDEST_CHIP))]:
        return f"it no longer builds for {arch}"
    if release < _FIRST_RELEASE.get(chip, OLDEST):
        return f"{arch} needs {named(_FIRST_RELEASE[chip])} or later"
    return driver_lacks(driver, release)


def choose(arch: str, driver: Release | None) -> Release:
    objections = {release: objection(release, arch, driver) for release in _RELEASES}
    usable = [release for release, cause in objections.items() if not cause]
    if not usable:
        causes = "; ".join(f"{named(release)}: {cause}" for release, cause in objections.items())
        raise MissingToolchainError(f"no release that can be installed will do ({causes}).")
    # A driver runs the machine code of a later minor release, but cannot compile its PTX.
    return next((release for release in usable if not driver or release <= driver), usable[-1])


def install(folder: Path, release: Release) -> None:
    """CUDA 13 goes to `folder`, and an older release beside it."""
    in_wheels = release >= (13, 0)  # those of CUDA 12 have no nvcc
    home = folder if in_wheels else folder.with_name(f"{folder.name}-{release[0]}.{release[1]}")
    try:
        with hidden_beside(home) as (partial, place):
            (_from_wheels if in_wheels else _from_conda)(partial, f"{release[0]}.{release[1]}")
            put_in_place(partial, place)
    except OSError as error:
        raise BuildError(f"cannot install {named(release)} in {home}: {error}") from error


def _from_wheels(folder: Path, version: str) -> None:
    # The parts must be of one release: ptxas refuses the PTX of a newer nvvm.
    parts = ("cuda-nvcc", "cuda-runtime", "cuda-crt", "cuda-cccl", "nvvm")
    wheels = [f"nvidia-{part}=={version}.*" for part in parts]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--no-deps", "--target", folder, *wheels], check=False).returncode:
        raise BuildError("pip could not install NVIDIA's compiler wheels. Its message is above.")
    for runtime in folder.glob("nvidia/cu*/lib/libcudart.so.*"):  # a wheel cannot hold links
        runtime.with_name("libcudart.so").symlink_to(runtime.name)
        runtime.parent.with_name("lib64").symlink_to("lib")


def _from_conda(folder: Path, version: str) -> None:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise MissingToolchainError(
            f"this host needs CUDA {version}, whose nvcc comes from conda-forge. Install "
            "micromamba, mamba or conda, or install NVIDIA's toolkit and set CUDA_HOME."
        )
    platform = "linux-64" if host.cpu() == "x86_64" else f"linux-{host.cpu()}"
    parts = ["nvcc-impl", "nvcc-tools", "nvvm-impl", "nvvm-tools", "crt-tools"]
    for part in ("nvcc-dev", "nvvm-dev", "crt-dev", "cudart", "cudart-dev", "cccl"):
        parts.append(f"{part}_{platform}")
    # Without their dependencies, so that the host's own compiler and libstdc++ are used.
    options = ("--quiet", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge")
    command = [conda, "create", *options, "--prefix", str(folder)]
    if subprocess.run([*command, *(f"cuda-{p}={version}" for p in parts)], check=False).returncode:
        raise BuildError(
            f"{Path(conda).name} could not install CUDA {version}. Its message is above."
        )
