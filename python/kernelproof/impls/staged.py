"""The xllm modules of a staged target, and which targets a choice means."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.prebuilt.find import BACKENDS, find_targets, nothing_staged, staged_targets
from kernelproof.prebuilt.target import Target


class StagedModules(Subject):
    def __init__(self, target: Target) -> None:
        self.target, self.backend, self.name = target, target.manifest.backend, target.name
        self.flags = ["--backend", self.backend, "--prebuilt", str(target.path)]

    def load(self) -> tuple[dict[str, Callable[..., Any]], str]:
        """Each op's function, and the variant that the modules say they run."""
        self.target.check_files()  # again, in the process that loads them: they may be restaged
        ops = self.target.manifest.ops
        modules = {name: self.target.load(name) for name in set(ops.values())}
        variants = ", ".join(sorted({module.__variant__ for module in modules.values()}))
        return {op: getattr(modules[name], op) for op, name in ops.items()}, variants

    def artifact_sha256(self, op: str) -> str:
        manifest = self.target.manifest
        return manifest.files.get(manifest.ops.get(op, ""), "")


def by_backend(choice: Choice) -> dict[str, Choice]:
    """Each back end that it means, with those of the architectures that are its own."""
    if choice.backend:
        return {choice.backend: choice}
    staged = {b: {t.manifest.arch for t in staged_targets(b, choice.prebuilt)} for b in BACKENDS}
    if not any(staged.values()):
        raise nothing_staged("build", choice.prebuilt)
    for arch in choice.arch:
        if not any(arch in archs for archs in staged.values()):
            raise nothing_staged(f"build for {arch}", choice.prebuilt, arch)
    return {
        backend: replace(choice, backend=backend, arch=tuple(a for a in choice.arch if a in archs))
        for backend, archs in staged.items()
        if archs.intersection(choice.arch or archs)
    }


def staged_subjects(choice: Choice) -> list[Subject]:
    """Those of its first back end, checked against their manifests."""
    backend, choice = next(iter(by_backend(choice).items()))
    targets = find_targets(backend, choice.arch, choice.prebuilt)
    for target in targets:
        target.check_files()
        if backend != "npu":  # there, a library that is not found is a device that cannot be used
            target.check_host()
    return subjects_of(targets, choice)


def subjects_of(targets: list[Target], choice: Choice) -> list[Subject]:
    """Asks the module named after their back end which of them to run, and where."""
    module = importlib.import_module(f"{__package__}.{targets[0].manifest.backend}")
    subjects: list[Subject] = module.subjects(targets, replace(choice, on=choice.place))
    return subjects


def only_one(subjects: Sequence[Subject]) -> Subject:
    if len(subjects) > 1:
        names = ", ".join(subject.name for subject in subjects)
        raise UsageError(f"several targets fit ({names}). Choose one with --arch or --prebuilt.")
    return subjects[0]
