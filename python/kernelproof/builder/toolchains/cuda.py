"""The GPU kernels, for NVIDIA's chips with nvcc and for Iluvatar's with CoreX."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kernelproof.builder.toolchains import (
    MissingToolchainError,
    Recipe,
    _corex,
    _cuda_releases,
    _nvcc,
)
from kernelproof.builder.toolchains._host import GPU_SOURCES
from kernelproof.prebuilt.choose import runs_on
from kernelproof.prebuilt.gpus import Release, named, survey

SOURCES = (*GPU_SOURCES, "cmake/cuda.cmake", "csrc/**/gpu/cuda/*", "csrc/**/gpu/corex/*")
T = TypeVar("T")


def builds_for(arch: str) -> bool:
    return _nvcc.builds_for(arch) or _corex.builds_for(arch)


def _default_archs() -> list[str]:
    gpus = survey("cuda").gpus
    for gpu in gpus:
        if not gpu.arch:
            raise MissingToolchainError(
                f"the {gpu.name} is of an architecture that is not known here. Name it with "
                "--arch, such as --arch ivcore11."
            )
    default = _corex.DEFAULT_ARCH if not gpus and _corex.find_root() else _nvcc.DEFAULT_ARCH
    return sorted({_nvcc.HOPPER if gpu.arch == "sm_90" else gpu.arch for gpu in gpus}) or [default]


def _by_driver(
    search: Callable[[str, Release | None], T], arch: str, is_foreign: bool = False
) -> T:
    """This host's driver need not suit a chip that the host lacks, or a build for another host."""
    here = survey("cuda")
    try:
        return search(arch, here.driver)
    except MissingToolchainError:
        if not is_foreign and any(runs_on(arch, gpu) for gpu in here.gpus):
            raise
        return search(arch, None)


def _recipe(arch: str, is_named: bool) -> Recipe:
    if _corex.builds_for(arch):
        if root := _corex.find_root():
            return _corex.recipe(root, arch)
        raise MissingToolchainError(f"{arch} needs the CoreX toolchain. Set COREX_ROOT to it.")
    is_foreign = is_named and bool(os.environ.get("CUDACXX"))  # both chip and compiler are named
    return _nvcc.recipe(_by_driver(_nvcc.find, arch, is_foreign), arch)


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    return [_recipe(arch, bool(archs)) for arch in archs or _default_archs()]


def install(folder: Path, archs: tuple[str, ...]) -> None:
    for arch in archs or _default_archs():
        try:
            _recipe(arch, bool(archs))
        except MissingToolchainError:
            if _corex.builds_for(arch) or os.environ.get("CUDACXX"):  # installing would not help
                raise
            release = _by_driver(_cuda_releases.choose, arch)
            print(f"cuda: {named(release)}, for {arch}", flush=True)
            _cuda_releases.install(folder, release)
