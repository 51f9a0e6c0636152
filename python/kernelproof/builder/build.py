"""Builds and stages a checkout's targets. One that fails does not stop the others."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from kernelproof.builder import toolchains
from kernelproof.builder.stage import stage
from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.trees import (
    compiling,
    only_builder,
    settings_hash,
    source_files,
    source_hash,
)
from kernelproof.builder.wheel import build_wheel, check_build_tools
from kernelproof.errors import BuildError, UsageError
from kernelproof.prebuilt.find import BACKENDS, checkout, staged_targets
from kernelproof.prebuilt.manifest import FILE_NAME, sha256_of
from kernelproof.prebuilt.target import Target


class Say(Protocol):
    """Tells the user how the work goes."""

    def __call__(self, line: str, end: str = "\n") -> None: ...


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
    _check_archs(archs, chosen)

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


def require_checkout() -> Path:
    root = checkout()
    if root is None:
        raise UsageError("building needs the sources. Run it in a checkout of kernelproof.")
    return root


def build_all(
    backends: Sequence[str], archs: Sequence[str], prebuilt: Path | None, say: Say
) -> list[Outcome]:
    root, outcomes = require_checkout(), []
    for step in plan(backends, archs):
        say(f"{step.target}: ", end="")
        if not isinstance(step, Outcome):
            step = build(root, step, prebuilt or root / "prebuilt")
        took = f" in {step.seconds:.0f} s" if step.status == "built" else ""
        say(f"{step.status}{took}: {step.detail}")
        outcomes.append(step)
    return outcomes


def rebuild_stale(root: Path, backend: str, archs: Sequence[str], say: Say) -> list[Outcome]:
    """Rebuilds the checkout's targets whose sources changed. Current ones need no compiler."""
    prebuilt = root / "prebuilt"
    targets = staged_targets(backend, prebuilt) if prebuilt.is_dir() else []
    wanted = [target for target in targets if not archs or target.manifest.arch in archs]
    if not (stale := [target for target in wanted if is_stale(root, target)]):
        return []
    outcomes = build_all([backend], [target.manifest.arch for target in stale], prebuilt, say)
    if any(outcome.status == "BUILD_FAIL" for outcome in outcomes):
        return outcomes
    built = {outcome.target for outcome in outcomes}
    why = "and another toolchain built it. Remove it, or verify it as it is with --no-build."
    return outcomes + [
        Outcome(backend, target.name, "BUILD_FAIL", f"the sources of {target.path} changed, {why}")
        for target in stale
        if target.name not in built
    ]


def install_compilers(backends: Sequence[str], archs: Sequence[str], say: Say) -> None:
    """With no `backends`, each one that can be installed."""
    root = require_checkout()
    chosen = {name: toolchains.toolchain(name) for name in backends or toolchains.names()}
    _check_archs(archs, [*chosen])

    for backend, toolchain in chosen.items():
        own = tuple(filter(toolchain.builds_for, archs))
        install = getattr(toolchain, "install", None)
        if install is None and backends:
            raise UsageError(f"the {backend} back end has no compiler that can be installed")
        if install is None or (archs and not own and not backends):
            continue
        try:
            recipes = toolchain.recipes(own)
        except MissingToolchainError:
            say(f"{backend}: installing a compiler")
            install(root / ".toolchains" / backend, own)
            recipes = toolchain.recipes(own)
        for compiler in dict.fromkeys(recipe.compiler for recipe in recipes):
            say(f"{backend}: {compiler}")


def _check_archs(archs: Sequence[str], backends: Sequence[str]) -> None:
    for arch in archs:
        if not any(toolchains.toolchain(backend).builds_for(arch) for backend in backends):
            raise UsageError(f"{arch!r} is not an architecture of {' or '.join(backends)} here")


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
