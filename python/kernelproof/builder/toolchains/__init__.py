"""One module for each back end, named after it. Each has:

- `SOURCES`, the patterns of the files that its targets are built from;
- `recipes(archs)`, one Recipe an architecture (the default one if `archs` is empty). It raises
  MissingToolchainError if this host cannot build for the back end;
- `builds_for(arch)`, whether an architecture's name is one of its own;
- `install(folder, archs)`, if its compiler can be installed, to where `recipes` then finds it.
"""

import importlib
import pkgutil
from dataclasses import dataclass, field
from typing import Protocol, cast

from kernelproof.errors import BuildError, UsageError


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


class Toolchain(Protocol):
    SOURCES: tuple[str, ...]

    def recipes(self, archs: tuple[str, ...]) -> list[Recipe]: ...

    def builds_for(self, arch: str) -> bool: ...


def names() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(__path__) if found.name[0] != "_"]


def toolchain(backend: str) -> Toolchain:
    if backend not in names():
        raise UsageError(f"cannot build the back end {backend!r}: there are {', '.join(names())}")
    return cast(Toolchain, importlib.import_module(f"{__name__}.{backend}"))
