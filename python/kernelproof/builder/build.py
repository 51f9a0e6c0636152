"""Builds and stages targets. One that fails does not stop the others."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelproof.builder import toolchains
from kernelproof.builder.recipe import MissingToolchainError, Recipe
from kernelproof.builder.sources import source_files, source_hash
from kernelproof.builder.stage import stage
from kernelproof.builder.trees import compiling, only_builder, settings_hash
from kernelproof.builder.wheel import build_wheel, check_build_tools, pack_wheel
from kernelproof.errors import BuildError, UsageError
from kernelproof.files import write_whole
from kernelproof.prebuilt.find import BACKENDS
from kernelproof.prebuilt.manifest import FILE_NAME, sha256_of
from kernelproof.prebuilt.target import Target


@dataclass(frozen=True)
class Outcome:
    backend: str
    target: str
    status: Literal["built", "current", "SKIPPED", "BUILD_FAIL"]
    detail: str
    seconds: float = 0


def plan(backends: Sequence[str], archs: Sequence[str]) -> list[Recipe | Outcome]:
    """What to build. With no `backends`, all whose toolchain is here, and the CPU always."""
    chosen = backends or [name for name in BACKENDS if name in toolchains.names()]
    for arch in archs:
        if not any(toolchains.toolchain(backend).builds_for(arch) for backend in chosen):
            raise UsageError(f"{arch!r} is not an architecture of {' or '.join(chosen)} here")

    steps: list[Recipe | Outcome] = []
    queue = list(dict.fromkeys(chosen))
    for backend in queue:
        toolchain = toolchains.toolchain(backend)
        own_archs = tuple(filter(toolchain.builds_for, dict.fromkeys(archs)))
        try:
            for recipe in toolchain.recipes(own_archs):
                steps.append(recipe)
                queue += [name for name in recipe.companions if name not in queue]
        except BuildError as error:
            optional = not backends and not own_archs and backend != "cpu"
            skipped = optional and isinstance(error, MissingToolchainError)
            steps.append(
                Outcome(backend, backend, "SKIPPED" if skipped else "BUILD_FAIL", str(error))
            )
    return steps


def is_stale(root: Path, target: Target) -> bool:
    return target.manifest.source_hash != source_hash(root, target.manifest.backend)


def build(root: Path, recipe: Recipe, prebuilt: Path) -> Outcome:
    start = time.monotonic()
    folder = prebuilt / recipe.target
    try:
        with only_builder(root):
            built = not _is_current(root, recipe, folder)
            if built:
                _compile_and_stage(root, recipe, folder)
            for name in recipe.links:
                (root / "build" / name).unlink(missing_ok=True)
                (root / "build" / name).symlink_to(folder.absolute() / name)
    except (BuildError, OSError) as error:
        return Outcome(recipe.backend, recipe.target, "BUILD_FAIL", str(error))
    status: Literal["built", "current"] = "built" if built else "current"
    return Outcome(recipe.backend, recipe.target, status, str(folder), time.monotonic() - start)


def pack(root: Path, prebuilt: Path, targets: Sequence[str], folder: Path) -> Path:
    """Writes a wheel that carries these staged targets, and returns its path."""
    check_build_tools()
    with only_builder(root), tempfile.TemporaryDirectory() as scratch:
        wheel = pack_wheel(root, prebuilt, targets, Path(scratch))
        write_whole(folder / wheel.name, wheel.read_bytes())
    return folder / wheel.name


def _receipt(root: Path, recipe: Recipe, folder: Path) -> Path:
    """A file that exists if these settings gave the folder's manifest."""
    name = f"{settings_hash(recipe)}-{sha256_of(folder / FILE_NAME)[:16]}.staged"
    return root / "build" / recipe.target / name


def _is_current(root: Path, recipe: Recipe, folder: Path) -> bool:
    try:
        target = Target.at(folder).check()
    except BuildError:
        return False
    return not is_stale(root, target) and _receipt(root, recipe, folder).exists()


def _compile_and_stage(root: Path, recipe: Recipe, folder: Path) -> None:
    check_build_tools()
    with tempfile.TemporaryDirectory() as scratch:
        sources = source_files(root, recipe.backend)
        with compiling(root, sources):
            wheel = build_wheel(root, recipe, Path(scratch))
        if sources != source_files(root, recipe.backend):
            raise BuildError("the sources changed while they were compiled. Build again.")
        stage(wheel, folder)
    _receipt(root, recipe, folder).touch()
