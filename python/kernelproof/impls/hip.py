"""Staged ROCm targets: their modules, test_hip, and fmha_fwd_mfma.hsaco."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelproof.impls import code_object
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.gpu import GpuModules, described_devices, gpu_subjects, runtime_name
from kernelproof.impls.program import Program, listed_devices
from kernelproof.prebuilt.target import Target
from kernelproof.sim.amd import CHIPS
from kernelproof.specs.case import Case

SIMULATED_CHIPS = f"the simulator runs {' and '.join(CHIPS)}"

_PROGRAM, _CODE_OBJECT = "test_hip", "fmha_fwd_mfma.hsaco"


def runtime_path() -> dict[str, str]:
    """ROCm's installer does not always tell the loader where its libraries are."""
    folder = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
    paths = [os.environ.get("LD_LIBRARY_PATH", ""), str(folder)]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, paths))} if folder.is_dir() else {}


class _TestHip(Program):
    def open(self, device: int) -> Impl:
        self.chip = listed_devices(self.path)[device]
        self.ran_on = "simulator" if self.chip.startswith("kernelproof simulator") else "hardware"
        return super().open(device)


class RocmTarget(GpuModules):
    """Runs each case on the file that it is for."""

    def __init__(self, target: Target, devices: Sequence[int], is_simulated: bool = False) -> None:
        super().__init__(target, devices, is_simulated)
        chip = {"KERNELPROOF_SIM_ARCH": target.manifest.arch}
        self.environment = {**self.environment, **(chip if is_simulated else runtime_path())}
        self._parts: dict[str, Subject] = {}

    def own_cases(self, cases: list[Case]) -> list[Case]:
        """Those that test_hip's variables can describe are repeated for it."""
        return cases + [
            replace(case, name=f"{_PROGRAM}/{case.name}")
            for case in self._new_part(_PROGRAM).own_cases(cases)
            if code_object.TAG not in case.tags
        ]

    def part_for(self, case: Case) -> Subject:
        if case.name.startswith(f"{_PROGRAM}/"):
            key = _PROGRAM
        elif code_object.TAG in case.tags:
            key = code_object.kernel_for(case)
        else:
            return self
        if key not in self._parts:
            self._parts[key] = self._new_part(key)
        return self._parts[key]

    def _new_part(self, key: str) -> Subject:
        folder, runtime = self.target.path, runtime_name(self.target)
        part = (
            _TestHip(folder / _PROGRAM, "hip")
            if key == _PROGRAM
            else code_object.CodeObject(folder / _CODE_OBJECT, key, runtime)
        )
        part.name, part.flags = self.name, self.flags
        part.keeps_outputs_in, part.compares_with = self.keeps_outputs_in, self.compares_with
        return part


def subjects(targets: list[Target], choice: Choice) -> list[Subject]:
    simulated = [target for target in targets if target.manifest.arch in CHIPS]
    return gpu_subjects(RocmTarget, targets, choice, simulated, SIMULATED_CHIPS)


def visible_devices() -> list[str]:
    return described_devices("hip")
