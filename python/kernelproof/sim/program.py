"""Running a whole program on the simulator."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.prebuilt.elf import Elf
from kernelproof.sim import amd, control
from kernelproof.sim.guest.finding import Finding
from kernelproof.sim.preload import CHIP_VARIABLE, for_any_program
from kernelproof.sim.records import Launch, Reader
from kernelproof.sim.witness import LOG_VARIABLE, Log, nameless_file

_WATCH = "libkernelproof_watch.so"
_CUDA_CODE, _HIP_CODE = ".nv_fatbin", ".hip_fatbin"
_PYTEST_PLUGIN = "_kernelproof_guest.pytest_plugin"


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
    escaped: list[str]  # files with kernels that were started without the simulator
    lost_records: bool
    host_ops: Counter[str]  # torch's own, by name
    notes: list[str]


def _holds_kernels(program: str) -> bool:
    try:
        sections = Elf.at(shutil.which(program) or program).sections()
    except OSError:  # a search of PATH tries names that do not exist
        return False
    return _CUDA_CODE in sections or _HIP_CODE in sections


def _chip_for(program: str, chip: str | None, prebuilt: Path | None) -> str:
    """Where none is named, one that the program has code for."""
    file = Elf.at(program)
    if _HIP_CODE in file.sections() and not file.strings(amd.RUNTIMES):
        raise UsageError(f"{program} has kernels, but does not use ROCm 6 or 7's runtime")
    if not (chip := chip or os.environ.get(CHIP_VARIABLE)):
        if cuda_code := file.sections().get(_CUDA_CODE):
            return control.nvidia_chip_for(file.image[cuda_code], prebuilt)
        return amd.chip_for(file.image)
    known = control.chips(prebuilt)
    if chip.lower() not in (names := dict.fromkeys([*known, *known.values()])):
        raise UsageError(f"the simulator has no chip {chip!r}. It has {', '.join(names)}")
    return chip.lower()


def run_program(
    command: Sequence[str],
    devices: int = 2,
    threads: int | None = None,
    prebuilt: Path | None = None,
    chip: str | None = None,
    patience: float = 10,
    first_config: bool = False,
) -> Outcome:
    """Its children run on the simulator too, and what they found survives a crash.

    Those that outlive it have `patience` seconds to end.
    """
    program = shutil.which(command[0])
    if program is None:
        raise UsageError(f"{command[0]} is not a program that can be run")
    with closing(Log()) as log:
        try:
            variables = for_any_program(devices, threads, prebuilt, _WATCH)
            variables[CHIP_VARIABLE] = _chip_for(program, chip, prebuilt)
            plugins = os.environ.get("PYTEST_PLUGINS", "").split(",")
            variables["PYTEST_PLUGINS"] = ",".join(
                dict.fromkeys(filter(None, [*plugins, _PYTEST_PLUGIN]))
            )
            variables |= {"KERNELPROOF_SIM_FIRST_CONFIG": "1"} if first_config else {}
            variables[LOG_VARIABLE] = log.path
            status, left_running = _run_to_the_end(command, os.environ | variables, patience)
        except OSError as error:
            raise UsageError(f"cannot run {program}: {error.strerror}") from error
        reader = Reader()
        findings, launches = reader.read(log.take())
        lost_records = log.is_incomplete or reader.is_damaged

    known = {finding.detail for finding in findings} | set(reader.refused_launches)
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
        own_runtimes=list(dict.fromkeys(reader.own_runtimes)),
        escaped=[path for path in dict.fromkeys(reader.escaped) if _holds_kernels(path)],
        lost_records=lost_records,
        host_ops=reader.host_ops,
        notes=list(dict.fromkeys(reader.notes)),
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
