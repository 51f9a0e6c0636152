"""Running a whole program on the simulator."""

import mmap
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.sim import amd
from kernelproof.sim.preload import CUDA_RUNTIMES, environment
from kernelproof.sim.records import Finding, Launch, Reader

REBUILD = (
    "Rebuild with `nvcc -cudart shared --compress-mode=none "
    "-gencode arch=compute_80,code=[sm_80,compute_80]`"
)


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    findings: list[Finding]
    launches: list[Launch]
    refusals: list[str]  # why runtime calls failed, as they would have on hardware
    simulated: bool  # whether it used the simulator at all


def _needs_of(program: Path) -> tuple[tuple[str, ...], str]:
    """The runtimes to preload and the AMD chip. Refuses kernels that would not reach them."""
    known = CUDA_RUNTIMES + amd.RUNTIMES
    with program.open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return known, amd.CHIPS[0]
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            named = tuple(name for name in known if image.find(f"{name}\0".encode()) >= 0)
            if not named and image.find(b"\0.nv_fatbin\0") >= 0:
                raise UsageError(
                    f"{program} has kernels, but does not use the shared runtime of CUDA 12 or 13. "
                    + REBUILD
                )
            if not named and image.find(b"\0.hip_fatbin\0") >= 0:
                raise UsageError(f"{program} has kernels, but does not use ROCm 6 or 7's runtime")
            # It may load libraries that need the others.
            return tuple(dict.fromkeys(named + known)), amd.chip_for(image)


def run_program(
    command: Sequence[str],
    devices: int = 2,
    threads: int | None = None,
    prebuilt: Path | None = None,
    chip: str | None = None,
) -> Outcome:
    """Its children run on the simulator too, and what they found survives a crash."""
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run")
    with tempfile.NamedTemporaryFile(prefix="kernelproof-sim-") as log:
        try:
            runtimes, own_chip = _needs_of(Path(program))
            variables = environment(runtimes, devices, threads, prebuilt)
            variables["KERNELPROOF_SIM_ARCH"] = (
                chip or os.environ.get("KERNELPROOF_SIM_ARCH") or own_chip
            )
            variables["KERNELPROOF_SIM_LOG"] = log.name
            status = subprocess.run(command, env=os.environ | variables, check=False).returncode
        except OSError as error:
            raise UsageError(f"cannot run {program}: {error.strerror}") from error
        reader = Reader()
        findings, launches = reader.read(log.read().decode(errors="replace"))
    refusals = [cause for cause in reader.refusals if all(cause != it.detail for it in findings)]
    return Outcome(status, findings, launches, list(dict.fromkeys(refusals)), reader.started)
