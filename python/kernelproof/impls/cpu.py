"""A staged CPU target."""

from kernelproof.device.host import Host, cpu_name
from kernelproof.errors import DeviceError
from kernelproof.impls.base import CORES, Impl, Subject, users_variables
from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import StagedModules
from kernelproof.prebuilt.target import Target


class CpuModules(StagedModules):
    # Most of a case's time goes to the reference, which uses one core.
    workers_per_device = min(CORES, 4)

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.variables = users_variables("KERNELPROOF_CPU_ISA")
        self.environment = {"OMP_WAIT_POLICY": "passive"}  # spinning would starve other workers

    def open(self, device: int) -> Impl:
        functions, isa = self.load()
        host = Host(f"{cpu_name()} ({isa})")
        return Impl(host, "hardware", functions, raises_on_bad_index=True, extra={"isa": isa})


def visible_devices() -> list[str]:
    return [f"{cpu_name()}, {CORES} threads"]


def subjects(targets: list[Target], choice: Choice) -> list[Subject]:
    if set(choice.devices) - {0}:
        raise DeviceError("the cpu back end has only device 0")
    return [CpuModules(target) for target in targets]
