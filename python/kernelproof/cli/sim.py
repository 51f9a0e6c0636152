"""Run a CUDA or HIP program on the simulator, and report what its kernels did wrong.

Build it with `nvcc -cudart shared --compress-mode=none -arch=sm_80 -lineinfo`, or with
`hipcc --offload-arch=gfx950 -g`. Exits 1 on a finding, 2 if the program cannot be simulated, and
otherwise as the program did.
"""

import argparse
import dataclasses
import json
import sys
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
    add("program", nargs=argparse.REMAINDER, metavar="-- PROGRAM [ARGUMENTS]")


def run(args: argparse.Namespace) -> int:
    # Imported here, so that `kernelproof --help` works without numpy.
    from kernelproof.sim.program import REBUILD, run_program

    command = args.program[1:] if args.program[:1] == ["--"] else args.program
    if not command:
        raise UsageError("name a program: kernelproof sim -- ./program")
    if not 0 <= args.devices <= 64 or (args.threads is not None and not 1 <= args.threads <= 1024):
        raise UsageError("--devices takes 0 to 64, and --threads 1 to 1024")
    if args.json:
        check_writable(args.json)
    outcome = run_program(command, args.devices, args.threads, args.prebuilt, args.arch)
    if not outcome.simulated:
        raise UsageError(
            f"{command[0]} never called the simulator, so nothing was checked "
            f"({_summary(outcome)}). {REBUILD}"
        )

    for launch in outcome.launches if args.counters else []:
        _say(_counters(launch))
    for cause in outcome.refusals:
        _say(f"note: a runtime call returned an error: {cause}")
    for finding in dict.fromkeys(map(str, outcome.findings)):
        _say(finding)
    _say(f"kernelproof sim: {_summary(outcome)}")
    if args.json:
        _save(args.json, outcome)

    if outcome.findings:
        return 2 if all(finding.kind in _CANNOT_RUN for finding in outcome.findings) else 1
    return outcome.status if outcome.status >= 0 else 128 - outcome.status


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
    except UsageError:  # this ptxas is too old for the PTX, or the PTX is for a newer chip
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


def _save(path: Path, outcome: "Outcome") -> None:
    def record(launch: "Launch") -> dict[str, object]:
        counters = {f.name: getattr(launch, f.name) for f in dataclasses.fields(launch) if f.repr}
        used = _resources(launch)
        return counters | {"ptxas": used._asdict() if used else None}

    report = {
        "schema": 1,
        "ran_on": "simulator",
        "status": outcome.status,
        "refusals": outcome.refusals,
        "findings": [dataclasses.asdict(finding) for finding in outcome.findings],
        "launches": [record(launch) for launch in outcome.launches],
    }
    write_whole(path, json.dumps(report, indent=1) + "\n")
