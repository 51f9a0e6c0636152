"""HIP, with the host's ROCm or else the one that `install` puts together."""

import os
import re
import shutil
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import GPU_SOURCES, version_text
from kernelproof.builder.toolchains._rocm_install import install as install
from kernelproof.prebuilt.find import checkout
from kernelproof.prebuilt.gpus import survey

SOURCES = (
    *GPU_SOURCES,
    *("cmake/hip.cmake", "csrc/**/gpu/hip/*", "csrc/ops/*/hsaco/*"),
    *("csrc/programs/protocol.*", "csrc/programs/hip/*"),
)
_DEFAULT_ARCH = "gfx950"


def builds_for(arch: str) -> bool:
    return re.fullmatch(r"gfx\d{2,3}[0-9a-f]", arch) is not None


def compiler() -> Path:
    """The path of hipcc."""
    if named := os.environ.get("ROCM_PATH"):
        if not os.access(hipcc := Path(named, "bin/hipcc"), os.X_OK):
            raise MissingToolchainError(f"ROCM_PATH is {named!r}, which has no bin/hipcc")
        return hipcc
    root = checkout()
    candidates = [shutil.which("hipcc"), "/opt/rocm/bin/hipcc"]
    candidates.append(str(root / ".toolchains/hip/bin/hipcc") if root else None)
    for candidate in filter(None, candidates):
        if os.access(candidate, os.X_OK):
            return Path(candidate)
    raise MissingToolchainError(
        "there is no hipcc. Set ROCM_PATH, or run `nox -s toolchain -- --backend hip`."
    )


def _default_archs() -> list[str]:
    return sorted({gpu.arch for gpu in survey("hip").gpus if gpu.arch}) or [_DEFAULT_ARCH]


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    hipcc = compiler()
    about = version_text(str(hipcc))
    release = re.search(r"HIP version: (\d+\.\d+)\S*", about)
    clang = re.search(r"(AMD )?clang version \S+", about)
    if not release or not clang:
        raise MissingToolchainError(f"{hipcc} is not AMD's: its --version names no HIP and clang")
    version = f"{clang[0]}, {release[0]}"
    return [
        Recipe(
            "hip",
            f"rocm-{release[1]}-{arch}",
            arch,
            f"{hipcc}: {version}",
            {"KP_HIPCC": str(hipcc), "KP_HIPCC_VERSION": version},
            companions=("sim",),
        )
        for arch in archs or _default_archs()
    ]
