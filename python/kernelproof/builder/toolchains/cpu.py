"""The CPU kernels, for this host's architecture."""

from kernelproof.builder.toolchains import Recipe
from kernelproof.builder.toolchains._host import MODULE_SOURCES, host_compiler
from kernelproof.prebuilt import host

SOURCES = (*MODULE_SOURCES, "cmake/cpu*.cmake", "csrc/**/cpu/**/*", "csrc/ops/*/cpu.cpp")


def builds_for(arch: str) -> bool:
    return arch == host.cpu()


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    return [Recipe("cpu", f"cpu-{host.cpu()}", host.cpu(), host_compiler())]
