"""The GPU simulators, which need only the host's compiler."""

from kernelproof.builder.toolchains import Recipe
from kernelproof.builder.toolchains._host import host_compiler
from kernelproof.prebuilt import host

SOURCES = ("cmake/sim.cmake", "cmake/unity.cmake", "csrc/sim/**/*")


def builds_for(arch: str) -> bool:
    return arch == host.cpu()


def recipes(archs: tuple[str, ...]) -> list[Recipe]:
    return [Recipe("sim", f"sim-{host.cpu()}", host.cpu(), host_compiler())]
