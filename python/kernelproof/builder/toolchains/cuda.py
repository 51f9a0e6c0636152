"""The GPU kernels, for NVIDIA's chips with nvcc and for Iluvatar's with CoreX."""

import os
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.toolchains import _corex, _cuda_install, _nvcc
from kernelproof.builder.toolchains._host import MODULE_SOURCES
from kernelproof.prebuilt.choose import runs_on
from kernelproof.prebuilt.gpus import named, survey

SOURCES = (
    *MODULE_SOURCES,
    *("cmake/gpu.cmake", "cmake/cuda.cmake", "csrc/gpu/*"),
    *(f"csrc/gpu/{folder}/*" for folder in ("kernels", "attention", "cuda", "corex")),
)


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
    return sorted({gpu.arch for gpu in gpus}) or [default]


def _find_nvcc(arch: str, is_named: bool) -> _nvcc.Nvcc:
    here = survey("cuda")
    try:
        return _nvcc.find(arch, here.driver)
    except MissingToolchainError:
        # With no GPU to run it, or with both compiler and chip named, it is for another host.
        is_for_here = any(runs_on(arch, gpu) for gpu in here.gpus)
        if not here.driver or (is_for_here and not (is_named and os.environ.get("CUDACXX"))):
            raise
        return _nvcc.find(arch, None)


def _recipe(arch: str, is_named: bool) -> Recipe:
    if _corex.builds_for(arch):
        if root := _corex.find_root():
            return _corex.recipe(root, arch)
        raise MissingToolchainError(f"{arch} needs the CoreX toolchain. Set COREX_ROOT to it.")
    return _nvcc.recipe(_find_nvcc(arch, is_named), arch)


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    return [_recipe(arch, bool(archs)) for arch in archs or _default_archs()]


def install(folder: Path, archs: tuple[str, ...]) -> None:
    here = survey("cuda")
    for arch in archs or _default_archs():
        try:
            _recipe(arch, bool(archs))
        except MissingToolchainError:
            if _corex.builds_for(arch) or os.environ.get("CUDACXX"):  # installing would not help
                raise
            try:
                release = _cuda_install.choose(arch, here.driver)
            except MissingToolchainError:
                if any(runs_on(arch, gpu) for gpu in here.gpus):
                    raise
                release = _cuda_install.choose(arch, None)
            print(f"cuda: {named(release)}, for {arch}", flush=True)
            _cuda_install.install(folder, release)
