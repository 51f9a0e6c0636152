"""The modules and test_aclnn: for CANN where this host has it, and for the stand-in everywhere."""

import os
import re
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import MODULE_SOURCES, host_compiler
from kernelproof.errors import BuildError
from kernelproof.prebuilt import host

SOURCES = (
    *MODULE_SOURCES,
    "cmake/npu.cmake",
    "cmake/cpu_flags.cmake",
    "csrc/programs/protocol.*",
    "csrc/programs/aclnn/*",
    "csrc/acl_standin/**/*",
    "csrc/npu/*",
    "csrc/ops/*/ascend.cpp",
    "csrc/cpu/*",
    "csrc/cpu/*/*.h",
    "csrc/ops/attention/cpu.cpp",
    "csrc/ops/attention/cpu/*",
)

_VARIABLES = ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")  # set_env.sh sets both
_INSTALL_ROOTS = ("/usr/local/Ascend", "~/Ascend")
_NEEDED = ("include/acl/acl.h", "lib64/libascendcl.so", "lib64/libnnopbase.so", "lib64/libopapi.so")


def builds_for(arch: str) -> bool:
    return arch in ("cann", "standin")


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    found = []
    if archs != ("standin",) and (home := find_cann()):
        found.append(_cann_recipe(home))
    elif "cann" in archs:
        raise MissingToolchainError("CANN was not found. Source its set_env.sh.")
    if archs != ("cann",):
        found.append(Recipe("npu", "ascend-standin", "standin", host_compiler()))
    return found


def find_cann() -> Path | None:
    """A folder that the environment names must be CANN's: a mistake there is no reason to skip."""
    for name in _VARIABLES:
        if named := os.environ.get(name):
            if absent := _absent_from(Path(named)):
                raise BuildError(
                    f"{name} is {named}, which has no {absent}. Install CANN's toolkit and its "
                    "operator package, and source set_env.sh."
                )
            return Path(named).absolute()
    for root in _INSTALL_ROOTS:
        for folder in ("cann", "ascend-toolkit/latest"):
            if not _absent_from(home := Path(os.path.expanduser(root), folder)):  # noqa: PTH111
                return home
    return None


def _absent_from(home: Path) -> str:
    return next((name for name in _NEEDED if not os.access(home / name, os.R_OK)), "")


def _cann_recipe(home: Path) -> Recipe:
    version = _version(home)
    return Recipe(
        backend="npu",
        target=f"ascend-{version}-{host.cpu()}",
        arch="cann",
        compiler=f"{host_compiler()}, CANN {version}",
        defines={"KP_CANN": str(home)},
        links=("test_aclnn",),
    )


def _version(home: Path) -> str:
    records = (f"{host.cpu()}-linux/ascend_toolkit_install.info", "compiler/version.info")
    for record in (home / name for name in records):
        text = record.read_text(errors="replace") if record.is_file() else ""
        if found := re.search(r'^version="?(\w[\w.-]*)', text, re.MULTILINE | re.IGNORECASE):
            return found[1]
    return "unknown"
