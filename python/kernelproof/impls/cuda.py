"""Staged CUDA and CoreX targets."""

from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.gpu import GpuModules, described_devices, gpu_subjects
from kernelproof.prebuilt.target import Target


def subjects(targets: list[Target], choice: Choice) -> list[Subject]:
    with_ptx = [target for target in targets if target.manifest.arch.startswith("sm_")]
    return gpu_subjects(GpuModules, targets, choice, with_ptx, "CoreX has no simulator")


def visible_devices() -> list[str]:
    return described_devices("cuda")
