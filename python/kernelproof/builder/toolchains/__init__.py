"""One module for each back end, named after it. Each has:

- `SOURCES`, the patterns of the files that its targets are built from;
- `recipes(archs)`, one Recipe an architecture (the default one if `archs` is empty). It raises
  MissingToolchainError if this host cannot build for the back end;
- `builds_for(arch)`, whether an architecture's name is one of its own;
- `install(folder, archs)`, if its compiler can be installed, to where `recipes` then finds it.
"""

import importlib
import pkgutil
from typing import Protocol, cast

from kernelproof.builder.recipe import Recipe
from kernelproof.errors import UsageError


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
