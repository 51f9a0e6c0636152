"""Staged ROCm targets: their modules, test_hip, and fmha_fwd_mfma.hsaco."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelproof.errors import DeviceError
from kernelproof.impls import code_object
from kernelproof.impls.base import AnyCase, Impl, Placement, Subject
from kernelproof.impls.gpu import (
    GpuModules,
    SimulatedModules,
    described_devices,
    gpu_subjects,
    runtime_name,
    visible_gpus,
)
from kernelproof.impls.program import Problem, Program, ProgramError
from kernelproof.impls.program_subject import ProgramSubject, listed_devices
from kernelproof.numerics.formats import Array
from kernelproof.prebuilt.target import Target
from kernelproof.row import Status
from kernelproof.sim.amd import CHIPS
from kernelproof.sim.records import Reader

ADVICE = (
    "Check that this user is in the render and video groups, can open /dev/kfd and /dev/dri, and "
    "that HIP_VISIBLE_DEVICES hides nothing."
)
_PROGRAM, _CODE_OBJECT = "test_hip", "fmha_fwd_mfma.hsaco"


def runtime_path() -> dict[str, str]:
    """ROCm's installer does not always tell the loader where its libraries are."""
    folder = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "lib")
    paths = [os.environ.get("LD_LIBRARY_PATH", ""), str(folder)]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, paths))} if folder.is_dir() else {}


class CheckedProgram(Program):
    """On the simulator, a finding fails the case whatever the program's status."""

    was_simulated = False

    def attend(self, problem: Problem, q: Array, k: Array, v: Array, folder: Path) -> Array:
        log = folder / "simulator.log"
        self.environment = {**self.environment, "KERNELPROOF_SIM_LOG": str(log)}
        try:
            return super().attend(problem, q, k, v, folder)
        finally:
            reader = Reader()
            findings, _ = reader.read(log.read_text(errors="replace") if log.exists() else "")
            self.was_simulated = reader.started
            if findings:
                raise ProgramError(Status.FAULT, "; ".join(map(str, findings[:3])))


class _TestHip(ProgramSubject):
    backend = "hip"

    def __init__(self, whole: "RocmTarget") -> None:
        super().__init__(whole.target.path / _PROGRAM)
        self.name, self._flags = whole.name, whole.replay_flags()

    def open(self, device: int) -> Impl:
        self.chip = listed_devices(self.path)[device]
        self.ran_on = "simulator" if self.chip.startswith("kernelproof simulator") else "hardware"
        return super().open(device)

    def program(self, device: int) -> Program:
        return CheckedProgram(self.path, device)

    def replay_flags(self) -> list[str]:
        return self._flags


class _StagedKernel(code_object.CodeObject):
    def __init__(self, whole: "RocmTarget", kernel: str) -> None:
        super().__init__(whole.target.path / _CODE_OBJECT, kernel, runtime_name(whole.target))
        self.name, self._flags = whole.name, whole.replay_flags()

    def replay_flags(self) -> list[str]:
        return self._flags


class RocmTarget(GpuModules):
    """Runs each case on the file that it is for."""

    def __init__(self, target: Target, devices: Sequence[int]) -> None:
        super().__init__(target, devices)
        self._parts: dict[str, Subject] = {}

    def own_cases(self, cases: list[AnyCase]) -> list[AnyCase]:
        """Those that test_hip's variables can describe are repeated for it."""
        described: list[Any] = _TestHip(self).own_cases(cases)
        return cases + [
            replace(case, name=f"{_PROGRAM}/{case.name}")
            for case in described
            if code_object.TAG not in case.tags
        ]

    def part_for(self, case: Any) -> Subject:
        if case.name.startswith(f"{_PROGRAM}/"):
            key = _PROGRAM
        elif code_object.TAG in case.tags:
            key = code_object.kernel_for(case)
        else:
            return self
        if key not in self._parts:
            self._parts[key] = _TestHip(self) if key == _PROGRAM else _StagedKernel(self, key)
        part = self._parts[key]
        part.keeps_outputs_in, part.compares_with = self.keeps_outputs_in, self.compares_with
        return part

    def worker_environment(self) -> dict[str, str]:
        return runtime_path()


class SimulatedRocmTarget(RocmTarget, SimulatedModules):
    def worker_environment(self) -> dict[str, str]:
        return {**self.environment, "KERNELPROOF_SIM_ARCH": self.target.manifest.arch}


def subjects(targets: list[Target], placement: Placement) -> list[Subject]:
    if not visible_gpus("hip", placement, ADVICE):
        simulated = [target for target in targets if target.manifest.arch in CHIPS]
        if not simulated:
            raise DeviceError(
                f"{targets[0].name} needs its device: the simulator runs {' and '.join(CHIPS)}"
            )
        targets = simulated
    return gpu_subjects(targets, placement, ADVICE, SimulatedRocmTarget, RocmTarget)


def visible_devices() -> list[str]:
    return described_devices("hip", ADVICE)
