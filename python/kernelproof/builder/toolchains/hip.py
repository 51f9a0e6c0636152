"""HIP, with the host's ROCm or else the one that `install` puts together."""

import os
import re
import shutil
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import MODULE_SOURCES, version_text
from kernelproof.builder.toolchains._rocm_install import install
from kernelproof.prebuilt.find import checkout

__all__ = ["SOURCES", "builds_for", "compiler", "install", "recipes"]

SOURCES = (
    *MODULE_SOURCES,
    "cmake/gpu.cmake",
    "cmake/hip.cmake",
    "csrc/gpu/**/*",
    "csrc/programs/**/*",
)
_DEFAULT_ARCH = "gfx950"
_DEVICE_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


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


def visible_archs(nodes: Path = _DEVICE_NODES) -> list[str]:
    """Those of the GPUs that the kernel driver lists, where 90402 stands for gfx942."""
    archs = []
    for node in sorted(nodes.glob("*/properties")):
        try:
            found = re.search(r"^gfx_target_version ([1-9]\d+)$", node.read_text(), re.MULTILINE)
        except OSError:  # a container may be denied the devices that are not its own
            continue
        if found:
            number = int(found[1])
            archs.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return list(dict.fromkeys(archs))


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
        for arch in archs or visible_archs() or [_DEFAULT_ARCH]
    ]
