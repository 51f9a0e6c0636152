"""Run a CUDA or HIP program on the simulator, and report what its kernels did wrong.

Build it with `nvcc -cudart shared --compress-mode=none -arch=sm_80 -lineinfo`, or with
`hipcc --offload-arch=gfx950 -g`. Exits 1 on a finding, 2 if the program cannot be simulated or
some of its work went unchecked, and otherwise as the program did.
"""

import argparse
import dataclasses
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole

if TYPE_CHECKING:
    from kernelproof.sim import Launch
    from kernelproof.sim.program import Outcome
    from kernelproof.sim.ptxas import Resources

_CANNOT_RUN = ("bad-image", "unsupported")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--counters", action="store_true", help="print the counters of each launch")
    add("--json", type=Path, metavar="F", help="save the findings and the counters")
    add("--devices", type=int, default=2, metavar="N", help="simulated devices (default 2)")
    add("--threads", type=int, metavar="N", help="host threads (default: every core)")
    about = "the AMD chip (default: one that the program has code for, else gfx950)"
    add("--arch", choices=("gfx942", "gfx950"), help=about)
    add("--prebuilt", type=Path, metavar="DIR", help="where the simulator is staged")
    about = "pass a program that means some of its launches to be refused"
    add("--allow-refused", action="store_true", help=about)
    add("program", nargs=argparse.REMAINDER, metavar="-- PROGRAM [ARGUMENTS]")


def run(args: argparse.Namespace) -> int:
    # Imported here, so that `kernelproof --help` works without numpy.
    from kernelproof.sim.program import run_program

    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command:
        raise UsageError("name a program: kernelproof sim -- ./program")
    if not 0 <= args.devices <= 64 or (args.threads is not None and not 1 <= args.threads <= 1024):
        raise UsageError("--devices takes 0 to 64, and --threads 1 to 1024")
    if args.json:
        check_writable(args.json)
    outcome = run_program(command, args.devices, args.threads, args.prebuilt, args.arch)
    obstacles, gaps = _obstacles(outcome, command[0]), _gaps(outcome, args.allow_refused)

    for launch in outcome.launches if args.counters else []:
        _say(_counters(launch))
    for cause in outcome.refusals:
        _say(f"note: a runtime call returned an error: {cause}")
    for cause in dict.fromkeys(outcome.refused_launches if args.allow_refused else []):
        _say(f"note: a launch was refused: {cause}")
    for path in outcome.driver_users:
        _say(f"note: {path} looked for the CUDA driver, whose calls are not simulated")
    for finding in dict.fromkeys(map(str, outcome.findings)):
        _say(finding)
    for cause in obstacles + gaps:
        _say(f"unchecked: {cause}")
    _say(f"kernelproof sim: {_summary(outcome)}")
    if args.json:
        _save(args.json, outcome, obstacles + gaps)

    if any(finding.kind not in _CANNOT_RUN for finding in outcome.findings):
        return 1
    if outcome.findings or obstacles:
        return 2
    if outcome.status:
        return outcome.status if outcome.status > 0 else 128 - outcome.status
    return 2 if gaps else 0


def _obstacles(outcome: "Outcome", program: str) -> list[str]:
    """What kept the simulator from its work. The program's own status then means nothing."""
    from kernelproof.sim.program import REBUILD

    causes = [
        f"{path} does not use the shared runtime of CUDA 12 or 13. {REBUILD}"
        for path in outcome.own_runtimes
    ]
    causes += [
        f"{path} was started without the simulator. Leave it LD_PRELOAD and KERNELPROOF_SIM_*"
        for path in outcome.escaped
    ]
    if outcome.lost_records:
        causes.append("a process could not write its records, so findings may be lost")
    if not outcome.simulated and not causes:
        causes.append(f"{program} never called the simulator, so nothing was checked. {REBUILD}")
    return causes


def _gaps(outcome: "Outcome", allows_refused: bool) -> list[str]:
    """What the program left unchecked, though it may have exited 0."""

    def counted(items: list[str]) -> list[str]:
        return [it + f" ({count} times)" * (count > 1) for it, count in Counter(items).items()]

    refused = [] if allows_refused else counted(outcome.refused_launches)
    gaps = [f"a launch was refused: {it}. If that is meant, pass --allow-refused" for it in refused]
    gaps += [f"a kernel was queued and never finished: {it}" for it in counted(outcome.never_ran)]
    gaps += [f"{it} outlived the program, which should wait for it" for it in outcome.left_running]
    if outcome.status >= 0 or len(outcome.killed) > 1:
        gaps += [f"{it} was killed while it used the simulator" for it in outcome.killed]
    if outcome.simulated and not (outcome.launches or outcome.findings or gaps):
        gaps.append("no kernel ran, so nothing was checked")
    return gaps


def _say(text: str) -> None:
    print(text, file=sys.stderr)  # stdout is the program's


def _summary(outcome: "Outcome") -> str:
    launches, findings, status = len(outcome.launches), len(outcome.findings), outcome.status
    text = f"{launches} launch{'es' * (launches != 1)} on the simulator, "
    text += f"{findings} finding{'s' * (findings != 1)}"
    if status:
        text += f"; the program {f'exited {status}' if status > 0 else f'died of signal {-status}'}"
    return text


def _resources(launch: "Launch") -> "Resources | None":
    try:
        return launch.resources()
    except (UsageError, OSError):  # ptxas is too old for the PTX, or has no room for its files
        return None


def _counters(launch: "Launch") -> str:
    def traffic(total: int, distinct: int, widths: dict[int, int]) -> str:
        accesses = ", ".join(f"{count} of {width} bytes" for width, count in widths.items())
        return f"{total} sectors, {distinct} distinct; accesses: {accesses or 'none'}"

    read = traffic(launch.sectors_read, launch.distinct_sectors_read, launch.load_widths)
    written = traffic(launch.sectors_written, launch.distinct_sectors_written, launch.store_widths)
    used = _resources(launch)
    ptxas = f"{used.registers} registers, {used.spill_stores} bytes spilled" if used else "unknown"
    return (
        f"{launch.kernel} <<<{launch.grid}, {launch.block}>>> on device {launch.device}\n"
        f"  read     {read}\n"
        f"  written  {written}\n"
        f"  shared   {launch.shared_bytes} bytes, {launch.bank_conflicts} bank conflicts\n"
        f"  ran      {launch.instructions} warp instructions\n"
        f"  {'code ' if launch.is_amd else 'ptxas'}    {ptxas}"
    )


def _save(path: Path, outcome: "Outcome", unchecked: list[str]) -> None:
    def record(launch: "Launch") -> dict[str, object]:
        counters = {f.name: getattr(launch, f.name) for f in dataclasses.fields(launch) if f.repr}
        used = _resources(launch)
        return counters | {"ptxas": used._asdict() if used else None}

    report = {
        "schema": 1,
        "ran_on": "simulator",
        "status": outcome.status,
        "refusals": [*outcome.refusals, *dict.fromkeys(outcome.refused_launches)],
        "unchecked": unchecked,
        "findings": [dataclasses.asdict(finding) for finding in outcome.findings],
        "launches": [record(launch) for launch in outcome.launches],
    }
    write_whole(path, json.dumps(report, indent=1) + "\n")
