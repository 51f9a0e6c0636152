"""The GPU kernels, for NVIDIA's chips with nvcc and for Iluvatar's with CoreX."""

from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.toolchains import _corex, _nvcc
from kernelproof.builder.toolchains._host import MODULE_SOURCES
from kernelproof.prebuilt.gpus import survey

SOURCES = (
    *MODULE_SOURCES,
    *("cmake/gpu.cmake", "cmake/cuda.cmake", "csrc/gpu/*"),
    *(f"csrc/gpu/{folder}/*" for folder in ("kernels", "attention", "cuda", "corex")),
)
install = _nvcc.install


def builds_for(arch: str) -> bool:
    return _nvcc.builds_for(arch) or _corex.builds_for(arch)


def _default_archs() -> list[str]:
    visible = sorted({gpu.arch for gpu in survey("cuda").gpus})
    if _corex.find_root() and not any(visible):
        return [_corex.DEFAULT_ARCH]
    return list(filter(None, visible)) or [_nvcc.DEFAULT_ARCH]


def _recipe(arch: str) -> Recipe:
    if _corex.builds_for(arch):
        if root := _corex.find_root():
            return _corex.recipe(root, arch)
        raise MissingToolchainError(f"{arch} needs the CoreX toolchain. Set COREX_ROOT to it.")
    if path := _nvcc.find_path():
        return _nvcc.recipe(_nvcc.examine(path), arch)
    raise MissingToolchainError("there is no nvcc. Run `nox -s toolchain`, or set CUDA_HOME.")


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    return [_recipe(arch) for arch in archs or _default_archs()]
