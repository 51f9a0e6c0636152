"""Building, as the commands that do it show it."""

from collections.abc import Sequence
from pathlib import Path

from kernelproof.builder.build import Outcome, build, is_stale, plan
from kernelproof.errors import UsageError
from kernelproof.prebuilt.find import checkout, staged_targets
from kernelproof.report.text import printable


def require_checkout() -> Path:
    root = checkout()
    if root is None:
        raise UsageError("building needs the sources. Run it in a checkout of kernelproof.")
    return root


def build_and_say(
    root: Path, backends: Sequence[str], archs: Sequence[str], prebuilt: Path
) -> list[Outcome]:
    outcomes = []
    for step in plan(backends, archs):
        if not isinstance(step, Outcome):
            print(f"{step.target}: ", end="", flush=True)
            step = build(root, step, prebuilt)
        else:
            print(f"{step.target}: ", end="")
        took = f" in {step.seconds:.0f} s" if step.status == "built" else ""
        print(printable(f"{step.status}{took}: {step.detail}"), flush=True)
        outcomes.append(step)
    return outcomes


def rebuild_stale(root: Path, backend: str, archs: Sequence[str]) -> list[Outcome]:
    """Rebuilds the checkout's targets whose sources changed. Current ones need no compiler."""
    prebuilt = root / "prebuilt"
    if not prebuilt.is_dir():
        return []
    targets = staged_targets(backend, prebuilt)
    wanted = [target for target in targets if not archs or target.manifest.arch in archs]
    outcomes = []
    if stale := [target for target in wanted if is_stale(root, target)]:
        outcomes = build_and_say(root, [backend], [t.manifest.arch for t in stale], prebuilt)
        built = {outcome.target for outcome in outcomes}
        if all(outcome.status != "BUILD_FAIL" for outcome in outcomes):
            outcomes += [
                Outcome(backend, t.name, "BUILD_FAIL", _other_toolchain(t.path))
                for t in stale
                if t.name not in built
            ]
    return outcomes


def _other_toolchain(folder: Path) -> str:
    return (
        f"the sources of {folder} changed, and another toolchain built it. Remove it, or verify it "
        "as it is with --no-build."
    )
