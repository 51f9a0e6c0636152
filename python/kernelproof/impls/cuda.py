"""Staged CUDA and CoreX targets."""

from kernelproof.errors import DeviceError
from kernelproof.impls.base import Placement, Subject
from kernelproof.impls.gpu import described_devices, gpu_subjects, visible_gpus
from kernelproof.prebuilt.target import Target

_ADVICE = "Check that nvidia-smi (on CoreX, ixsmi) lists it, and CUDA_VISIBLE_DEVICES."


def subjects(targets: list[Target], placement: Placement) -> list[Subject]:
    if not visible_gpus("cuda", placement, _ADVICE):
        with_ptx = [target for target in targets if target.manifest.arch.startswith("sm_")]
        if not with_ptx:
            raise DeviceError(f"{targets[0].name} needs its device: CoreX has no simulator")
        targets = with_ptx
    return gpu_subjects(targets, placement, _ADVICE)


def visible_devices() -> list[str]:
    return described_devices("cuda", _ADVICE)
