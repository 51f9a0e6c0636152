"""What the commands do in a checkout: build, rebuild what is stale, and install compilers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from kernelproof.builder import toolchains
from kernelproof.builder.build import Outcome, build, is_stale, plan
from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.errors import UsageError
from kernelproof.prebuilt.find import checkout, staged_targets


class Say(Protocol):
    """Tells the user how the work goes."""

    def __call__(self, line: str, end: str = "\n") -> None: ...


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
    for arch in archs:
        if not any(toolchain.builds_for(arch) for toolchain in chosen.values()):
            raise UsageError(f"{arch!r} is not an architecture of {' or '.join(chosen)} here")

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
