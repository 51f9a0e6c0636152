"""What a toolchain says about how to build one target."""

from dataclasses import dataclass, field

from kernelproof.errors import BuildError


class MissingToolchainError(BuildError):
    """The message says what is missing and how to get it."""


@dataclass(frozen=True)
class Recipe:
    backend: str
    target: str  # the staged folder's name
    arch: str
    compiler: str  # its path and version; a change starts the CMake tree afresh
    defines: dict[str, str] = field(default_factory=dict)
    companions: tuple[str, ...] = ()  # back ends to stage beside it, such as the simulator
    links: tuple[str, ...] = ()  # its files that get a link in build/, where scripts look for them
