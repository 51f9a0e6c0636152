"""A staged CPU target."""

import os

from kernelproof.device.host import Host, cpu_name
from kernelproof.errors import DeviceError
from kernelproof.impls.base import Impl, Placement, Subject
from kernelproof.impls.staged import StagedModules
from kernelproof.prebuilt.target import Target

_ISA = "KERNELPROOF_CPU_ISA"


class CpuModules(StagedModules):
    # Most of a case's time goes to the reference, which uses one core.
    workers_per_device = min(len(os.sched_getaffinity(0)), 4)

    def open(self, device: int) -> Impl:
        functions, isa = self.load()
        host = Host(f"{cpu_name()} ({isa})")
        return Impl(host, "hardware", functions, raises_on_bad_index=True, extra={"isa": isa})

    def replay_environment(self) -> dict[str, str]:
        return {_ISA: os.environ[_ISA]} if _ISA in os.environ else {}

    def worker_environment(self) -> dict[str, str]:
        return {"OMP_WAIT_POLICY": "passive"}  # spinning threads would starve the other workers


def visible_devices() -> list[str]:
    return [f"{cpu_name()}, {len(os.sched_getaffinity(0))} threads"]


def subjects(targets: list[Target], placement: Placement) -> list[Subject]:
    if set(placement.devices) - {0}:
        raise DeviceError("the cpu back end has only device 0")
    return [CpuModules(target) for target in targets]
