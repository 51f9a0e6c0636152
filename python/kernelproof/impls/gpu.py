"""A staged GPU target, on hardware or on the simulator that stands in for its runtime."""

from collections.abc import Sequence

from kernelproof.device.gpu import SETTINGS, Gpu
from kernelproof.device.runtime import GpuError, Runtime
from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls.base import CORES, Impl, Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import StagedModules
from kernelproof.prebuilt import gpus
from kernelproof.prebuilt.choose import fitting, none_fits
from kernelproof.prebuilt.target import Target
from kernelproof.sim import preload

ON_SIMULATOR = "runs on the simulator, not on a GPU."

_ADVICE = {
    "cuda": "Check that nvidia-smi (on CoreX, ixsmi) lists it, and CUDA_VISIBLE_DEVICES.",
    "hip": "Check that this user is in the render and video groups, can open /dev/kfd and "
    "/dev/dri, and that HIP_VISIBLE_DEVICES hides nothing.",
}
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

    def __init__(self, target: Target, devices: Sequence[int], is_simulated: bool = False) -> None:
        super().__init__(target)
        self.devices, self.is_simulated = tuple(devices) or (0,), is_simulated
        self.flags = [*self.flags, "--on", "sim" if is_simulated else "hardware"]
        self._second_choices = (0, 1) if is_simulated else self.devices
        if is_simulated:
            self.workers_per_device, self.notice = min(CORES, 8), f"{self.name} {ON_SIMULATOR}"
            count = max(*self.devices, 1) + 1
            if count > _MOST_SIMULATED_DEVICES:
                raise DeviceError(f"the simulator has devices 0 to {_MOST_SIMULATED_DEVICES - 1}")
            beside = target.path.parent if any(target.path.parent.glob("sim-*")) else None
            self.environment = preload.environment(runtime_name(target), count, prebuilt=beside)
            if target.manifest.arch == "sm_90a":
                self.environment = {**self.environment, preload.CHIP_VARIABLE: "h100"}

    def open(self, device: int) -> Impl:
        functions, _ = self.load()
        second = next((other for other in self._second_choices if other != device), None)
        gpu = open_gpu(self, runtime_name(self.target), device, second)  # the one they brought in
        return Impl(gpu, gpu.ran_on, functions)


def open_gpu(subject: Subject, library: str, device: int, second: int | None = None) -> Gpu:
    try:
        runtime = Runtime(subject.backend, library)
        runtime.call("SetDevice", device)
        return Gpu(runtime, device, second)
    except (OSError, GpuError) as error:
        raise DeviceError(f"{subject.name} cannot use device {device}: {error}") from error


def visible_gpus(backend: str, choice: Choice) -> dict[int, gpus.Gpu]:
    """The devices to run on, or none if the simulator is to."""
    if choice.place == "sim":
        return {}
    survey = gpus.survey(backend)
    if not survey.gpus:
        if choice.place == "hardware":
            raise DeviceError(f"there is no {backend} device: {survey.cause}. {_ADVICE[backend]}")
        if (signs := gpus.signs_of_device(backend)) or survey.is_broken:
            raise DeviceError(
                f"this host has {signs[0] if signs else 'a driver'}, but no {backend} device "
                f"works: {survey.cause}. {_ADVICE[backend]} To use the simulator, pass --on sim."
            )
        return {}
    for index in choice.devices:
        if index >= len(survey.gpus):
            raise DeviceError(f"there is no {backend} device {index}: {len(survey.gpus)} visible")
    return {index: survey.gpus[index] for index in choice.devices or range(len(survey.gpus))}


def gpu_subjects(
    kind: type[GpuModules], targets: list[Target], choice: Choice, simulated: list[Target], why: str
) -> list[Subject]:
    """Each target that fits a visible device, on those devices. With none visible, those that can
    be `simulated`; `why` is the reason that the others cannot."""
    visible = visible_gpus(targets[0].manifest.backend, choice)
    if not (visible or simulated):
        raise DeviceError(f"{targets[0].name} needs its device: {why}")
    if not visible:
        return [kind(target, choice.devices, is_simulated=True) for target in simulated]
    devices_of: dict[str, list[int]] = {target.name: [] for target in targets}
    for index, gpu in visible.items():
        fit = fitting(targets, gpu)
        if not fit and index in choice.devices:
            raise none_fits(targets, gpu)
        for target in fit:
            devices_of[target.name].append(index)
    if not any(devices_of.values()):
        raise none_fits(targets, next(iter(visible.values())))
    return [kind(t, devices_of[t.name]) for t in targets if devices_of[t.name]]


def described_devices(backend: str) -> list[str]:
    found = visible_gpus(backend, Choice(on="auto")).values()
    return [f"{gpu.name} ({gpu.arch})" if gpu.arch else gpu.name for gpu in found]
