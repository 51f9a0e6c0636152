"""What `doctor` looks at. It knows a back end only through its toolchain and impls modules."""

import importlib
import math
import platform
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

from kernelproof.builder.build import is_stale
from kernelproof.builder.toolchains import Toolchain
from kernelproof.builder.wheel import check_build_tools
from kernelproof.errors import KernelproofError
from kernelproof.impls.choice import Choice
from kernelproof.prebuilt import host
from kernelproof.prebuilt.find import checkout, staged_targets
from kernelproof.prebuilt.target import Target

# Each with what needs it. Those modules are imported late, so that doctor runs without them.
_PACKAGES = {"numpy": "verifying", "ml_dtypes": "bfloat16 on the CPU", "rich": "`kernelproof pad`"}


class Finding(NamedTuple):
    state: Literal["ok", "absent", "stale", "PROBLEM"]
    text: str


def check_host() -> Iterator[Finding]:
    yield Finding("ok", f"Python {platform.python_version()} on {host.cpu()}: {sys.executable}")
    for name, use in _PACKAGES.items():
        try:
            module = importlib.import_module(name)
        except Exception as error:  # one built for another numpy raises what it likes
            fix = f"{use} needs {name} ({error}). Run `pip install {name}`."
            yield Finding("PROBLEM" if name == "numpy" else "absent", fix)
        else:
            yield Finding("ok", f"{name} {getattr(module, '__version__', '')}".strip())

    yield _check_torch()

    if not (root := checkout()):
        yield Finding("absent", "no checkout here, so nothing can be built")
        return
    try:
        check_build_tools()
    except KernelproofError as error:
        yield Finding("absent", str(error))
    else:
        yield Finding("ok", f"build tools, and the sources in {root}")


def _check_torch() -> Finding:
    try:
        torch = importlib.import_module("torch")
    except Exception as error:
        return Finding("absent", f"torch kernels and references need torch ({error})")
    if torch.version.cuda:
        return Finding("ok", f"torch {torch.__version__}, a CUDA build: the simulator can run it")
    if torch.version.hip:
        return Finding("ok", f"torch {torch.__version__}, a ROCm build")
    return Finding(
        "absent",
        f'torch {torch.__version__} is a CPU build, so it has no "cuda" device, even on the '
        "simulator. Install a CUDA build: it needs no GPU.",
    )


def check_backend(backend: str, toolchain: Toolchain, choice: Choice) -> Iterator[Finding]:
    try:
        for recipe in toolchain.recipes(()):
            yield Finding("ok", f"toolchain for {recipe.target}: {recipe.compiler}")
    except KernelproofError as error:
        yield Finding("absent", f"toolchain: {error}")

    devices = None
    try:
        devices = _visible_devices(backend)
    except KernelproofError as error:
        yield Finding("PROBLEM", f"device: {error}")
    else:
        if devices == []:
            yield Finding("absent", "device: none is visible")
        for device in devices or []:
            yield Finding("ok", f"device: {device}")

    try:
        targets = staged_targets(backend, choice.prebuilt)
        if not targets:
            fix = f"nothing is staged. Run `nox -s build -- --backend {backend}` in a checkout."
            yield Finding("PROBLEM" if devices else "absent", fix)
        sound: list[Target] = []
        for target in targets:
            finding = _check_target(target)
            sound += [target] if finding.state != "PROBLEM" else []
            yield finding
        if sound and devices is not None:
            yield from _try_a_case(sound, choice)
    except (KernelproofError, ImportError) as error:
        yield Finding("PROBLEM", str(error))


def _visible_devices(backend: str) -> list[str] | None:
    """None for a back end that runs no op itself, or if check_host found numpy missing."""
    try:
        module = importlib.import_module(f"kernelproof.impls.{backend}")
    except ImportError:
        return None
    devices: list[str] = module.visible_devices()
    return devices


def _check_target(target: Target) -> Finding:
    try:
        target.check()
    except KernelproofError as error:
        return Finding("PROBLEM", str(error))
    root = checkout()
    if root and is_stale(root, target):
        return Finding("stale", f"{target.path} is of other sources. Run `nox -s build`.")
    return Finding("ok", f"staged: {target.path} matches its manifest")


def _try_a_case(targets: list[Target], choice: Choice) -> Iterator[Finding]:
    """In a worker, as `verify` does, so a crash on loading is a finding too."""
    from kernelproof.impls.staged import subjects_of
    from kernelproof.verify.pipeline import Plan, Task, verify
    from kernelproof.verify.select import every_case
    from kernelproof.verify.trial.rows import Options

    plain = [case for case in every_case() if math.prod(case.shape) > 1 and not case.refusal]
    for subject in subjects_of(targets, choice):
        own = [case for case in subject.own_cases(plain) if subject.artifact_sha256(case.op)]
        smallest = sorted(own, key=lambda case: math.prod(case.shape))[:1]
        for row in verify(Plan([Task(subject, smallest, Options(timeout=120))])):
            said = f"{subject.name}: {row.name} is {row.status}"
            if row.failed:
                yield Finding("PROBLEM", f"{said}: {row.detail}. See `{row.replay}`.")
            else:
                yield Finding("ok", f"{said} on {row.ran_on}: {row.device}")
