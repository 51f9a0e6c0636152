"""A staged GPU target, on hardware or on the simulator that stands in for its runtime."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelproof.device.gpu import SETTINGS, Gpu
from kernelproof.device.runtime import GpuError, Runtime
from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls.base import Impl, Placement, Subject
from kernelproof.impls.staged import StagedModules
from kernelproof.prebuilt import gpus
from kernelproof.prebuilt.choose import fitting, none_fits
from kernelproof.prebuilt.target import Target
from kernelproof.sim import preload

_RUNTIMES = {"cuda": "libcudart.so", "hip": "libamdhip64.so"}
_MOST_SIMULATED_DEVICES = 64


def runtime_name(target: Target) -> str:
    """The SONAME of the runtime that its modules link to."""
    manifest, stem = target.manifest, _RUNTIMES[target.manifest.backend]
    for name in (*manifest.files, *manifest.needs):
        if name.startswith(stem):
            return name
    raise BuildError(f"the manifest of {target.path} names no {stem}")


class GpuModules(StagedModules):
    settings = SETTINGS

    def __init__(self, target: Target, devices: Sequence[int]) -> None:
        super().__init__(target)
        self.devices = tuple(devices)

    def second_device(self, device: int) -> int | None:
        return next((other for other in self.devices if other != device), None)

    def open(self, device: int) -> Impl:
        functions, _ = self.load()
        runtime = Runtime(self.backend, runtime_name(self.target))  # the one that they brought in
        try:
            runtime.call("SetDevice", device)
            gpu = Gpu(runtime, device, self.second_device(device))
        except GpuError as error:
            raise DeviceError(f"{self.name} cannot use device {device}: {error}") from error
        return Impl(gpu, "simulator" if runtime.simulator else "hardware", functions)

    def replay_flags(self) -> list[str]:
        return [*super().replay_flags(), "--on", "hardware"]


class SimulatedModules(GpuModules):
    workers_per_device = min(len(os.sched_getaffinity(0)), 8)

    def __init__(self, target: Target, devices: Sequence[int]) -> None:
        super().__init__(target, devices or (0,))
        self.notice = f"{self.name} runs on the simulator, not on a GPU."
        count = max(*self.devices, 1) + 1
        if count > _MOST_SIMULATED_DEVICES:
            raise DeviceError(f"the simulator has devices 0 to {_MOST_SIMULATED_DEVICES - 1}")
        self.environment = preload.environment(
            runtime_name(target), count, prebuilt=_simulator_beside(target)
        )

    def second_device(self, device: int) -> int:
        return 0 if device else 1

    def worker_environment(self) -> dict[str, str]:
        return self.environment

    def replay_flags(self) -> list[str]:
        return [*StagedModules.replay_flags(self), "--on", "sim"]


def _simulator_beside(target: Target) -> Path | None:
    """The folder that holds the target, if a simulator is staged there too."""
    return target.path.parent if any(target.path.parent.glob("sim-*")) else None


def visible_gpus(backend: str, placement: Placement, advice: str) -> dict[int, gpus.Gpu]:
    """The devices to run on, or none if the simulator is to. `advice` ends the error."""
    if placement.on == "sim":
        return {}
    survey = gpus.survey(backend)
    if not survey.gpus:
        if placement.on == "hardware":
            raise DeviceError(f"there is no {backend} device: {survey.cause}. {advice}")
        if (signs := gpus.signs_of_device(backend)) or survey.is_broken:
            raise DeviceError(
                f"this host has {signs[0] if signs else 'a driver'}, but no {backend} device "
                f"works: {survey.cause}. {advice} To use the simulator, pass --on sim."
            )
        return {}
    for index in placement.devices:
        if index >= len(survey.gpus):
            raise DeviceError(f"there is no {backend} device {index}: {len(survey.gpus)} visible")
    return {index: survey.gpus[index] for index in placement.devices or range(len(survey.gpus))}


def gpu_subjects(
    targets: list[Target],
    placement: Placement,
    advice: str,
    simulated: Callable[[Target, Sequence[int]], Subject] = SimulatedModules,
    real: Callable[[Target, Sequence[int]], Subject] = GpuModules,
) -> list[Subject]:
    """Each target that fits a visible device, on those devices; else all on the simulator."""
    visible = visible_gpus(targets[0].manifest.backend, placement, advice)
    if not visible:
        return [simulated(target, placement.devices) for target in targets]
    devices_of: dict[str, list[int]] = {target.name: [] for target in targets}
    for index, gpu in visible.items():
        fit = fitting(targets, gpu)
        if not fit and index in placement.devices:
            raise none_fits(targets, gpu)
        for target in fit:
            devices_of[target.name].append(index)
    if not any(devices_of.values()):
        raise none_fits(targets, next(iter(visible.values())))
    return [real(t, devices_of[t.name]) for t in targets if devices_of[t.name]]


def described_devices(backend: str, advice: str) -> list[str]:
    found = visible_gpus(backend, Placement(), advice).values()
    return [f"{gpu.name} ({gpu.arch})" if gpu.arch else gpu.name for gpu in found]
