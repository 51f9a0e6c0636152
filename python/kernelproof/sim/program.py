"""Running a whole program on the simulator."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.prebuilt.elf import Elf
from kernelproof.sim import amd
from kernelproof.sim.preload import CUDA_RUNTIMES, environment, joined, library
from kernelproof.sim.records import Finding, Launch, Reader
from kernelproof.sim.witness import LOG_VARIABLE, Log, nameless_file

REBUILD = (
    "Rebuild with `nvcc -cudart shared --compress-mode=none "
    "-gencode arch=compute_80,code=[sm_80,compute_80]`"
)
_CHIP_VARIABLE = "KERNELPROOF_SIM_ARCH"
_WATCH = "libkernelproof_watch.so"
_CUDA_CODE, _HIP_CODE = ".nv_fatbin", ".hip_fatbin"
_OF_EVERY_RUNTIME = "cudaErrorInsufficientDriver"
# Each holds a runtime of its own, and may look for the driver merely because it was loaded.
_NVIDIAS = re.compile(
    r"lib(cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|nccl|nv[A-Za-z])"
)


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    findings: list[Finding]
    launches: list[Launch]
    refusals: list[str]  # why runtime calls failed, as they would have on hardware
    simulated: bool  # whether it used the simulator at all
    refused_launches: list[str]  # the cause of each
    never_ran: list[str]  # kernels that were queued
    killed: list[str]  # processes that used the simulator, and did not end of their own accord
    left_running: list[str]
    own_runtimes: list[str]  # files whose calls went to a runtime other than the simulator
    driver_users: list[str]  # other files that looked for the driver
    escaped: list[str]  # files with kernels that were started without the simulator
    lost_records: bool


def _holds_a_runtime(path: str) -> bool:
    """Of a file that looked for the driver. One that is gone may have."""
    if _NVIDIAS.match(Path(path).name):
        return False
    try:
        file = Elf.at(path)
    except OSError:
        return True
    is_static = _CUDA_CODE in file.sections() and not file.strings(CUDA_RUNTIMES)
    return is_static or bool(file.strings([_OF_EVERY_RUNTIME]))


def _holds_kernels(program: str) -> bool:
    try:
        sections = Elf.at(shutil.which(program) or program).sections()
    except OSError:  # a search of PATH tries names that do not exist
        return False
    return _CUDA_CODE in sections or _HIP_CODE in sections


def _needs_of(program: str) -> tuple[tuple[str, ...], str]:
    """The runtimes to preload and the AMD chip. Refuses kernels that would not reach them."""
    file, known = Elf.at(program), CUDA_RUNTIMES + amd.RUNTIMES
    named = file.strings(known)
    if not named and _CUDA_CODE in file.sections():
        raise UsageError(
            f"{program} has kernels, but does not use the shared runtime of CUDA 12 or 13. "
            + REBUILD
        )
    if not named and _HIP_CODE in file.sections():
        raise UsageError(f"{program} has kernels, but does not use ROCm 6 or 7's runtime")
    # It may load libraries that need the others.
    return tuple(dict.fromkeys([*named, *known])), amd.chip_for(file.image)


def run_program(
    command: Sequence[str],
    devices: int = 2,
    threads: int | None = None,
    prebuilt: Path | None = None,
    chip: str | None = None,
    patience: float = 10,
) -> Outcome:
    """Its children run on the simulator too, and what they found survives a crash.

    Those that outlive it have `patience` seconds to end.
    """
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run")
    with closing(Log()) as log:
        try:
            runtimes, own_chip = _needs_of(program)
            variables = environment((*runtimes, _WATCH), devices, threads, prebuilt)
            watch = str(library(_WATCH, prebuilt))
            variables["LD_AUDIT"] = joined(os.environ.get("LD_AUDIT"), watch)
            variables[_CHIP_VARIABLE] = chip or os.environ.get(_CHIP_VARIABLE) or own_chip
            variables[LOG_VARIABLE] = log.path
            status, left_running = _run_to_the_end(command, os.environ | variables, patience)
        except OSError as error:
            raise UsageError(f"cannot run {program}: {error.strerror}") from error
        reader = Reader()
        findings, launches = reader.read(log.take())
        lost_records = log.is_incomplete or reader.is_damaged

    known = {finding.detail for finding in findings} | set(reader.refused_launches)
    asked = {path: _holds_a_runtime(path) for path in dict.fromkeys(reader.driver_users)}
    ended = {} if left_running else reader.unended
    return Outcome(
        status,
        findings,
        launches,
        refusals=[cause for cause in dict.fromkeys(reader.refusals) if cause not in known],
        simulated=reader.started,
        refused_launches=reader.refused_launches,
        never_ran=reader.pending,
        killed=[f"{name} (process {process})" for process, name in ended.items()],
        left_running=left_running,
        own_runtimes=[path for path in asked if asked[path]],
        driver_users=[path for path in asked if not asked[path]],
        escaped=[path for path in dict.fromkeys(reader.escaped) if _holds_kernels(path)],
        lost_records=lost_records,
    )


def _run_to_the_end(
    command: Sequence[str], variables: dict[str, str], patience: float
) -> tuple[int, list[str]]:
    """The program's status, and the processes that it left running."""
    with os.fdopen(nameless_file(), "w+") as file:
        json.dump([[*map(os.fspath, command)], variables, patience], file)
        file.seek(0)
        reaper = [sys.executable, "-I", "-S", str(Path(__file__).with_name("reaper.py"))]
        if status := subprocess.call([*reaper, str(file.fileno())], pass_fds=[file.fileno()]):
            return status, []
        file.seek(0)
        ending = json.loads(file.readlines()[-1])
    if "error" in ending:
        raise OSError(0, ending["error"])
    return ending["status"], ending["left"]
