"""The xllm modules of a staged target."""

import importlib
from collections.abc import Callable
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.impls.base import Placement, Subject
from kernelproof.prebuilt.target import Target


class StagedModules(Subject):
    def __init__(self, target: Target) -> None:
        self.target = target
        self.backend = target.manifest.backend
        self.name = target.name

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

    def replay_flags(self) -> list[str]:
        return ["--backend", self.backend, "--prebuilt", str(self.target.path)]


def staged_subjects(backend: str, targets: list[Target], placement: Placement) -> list[Subject]:
    """Asks the module named after the back end which of its targets to run, and where."""
    name = f"{__package__}.{backend}"
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise UsageError(f"this kernelproof cannot verify the {backend} back end") from error
    subjects: list[Subject] = module.subjects(targets, placement)
    return subjects
