"""What a program's run on the simulator shows, and what it left unchecked."""

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.sim.guest.finding import described
from kernelproof.sim.program import Outcome
from kernelproof.sim.ptxas import Resources
from kernelproof.sim.records import Launch

_CANNOT_RUN = ("bad-image", "unsupported")
_NVIDIAS = re.compile(
    r"lib(cublas|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|nccl|nv[A-Za-z])"
)


class Verdict:
    def __init__(self, outcome: Outcome, program: str, allows_refused: bool) -> None:
        self._outcome, self._allows_refused = outcome, allows_refused
        self._obstacles, self._gaps = _obstacles(outcome, program), _gaps(outcome, allows_refused)

    def exit_status(self) -> int:
        findings, status = self._outcome.findings, self._outcome.status
        if any(finding.kind not in _CANNOT_RUN for finding in findings):
            return 1
        if findings or self._obstacles:
            return 2
        if status:
            return status if status > 0 else 128 - status
        return 2 if self._gaps else 0

    def lines(self, with_counters: bool) -> Iterator[str]:
        outcome = self._outcome
        yield from map(_counters, outcome.launches if with_counters else [])
        for cause in outcome.refusals:
            yield f"note: a runtime call returned an error: {cause}"
        for cause in dict.fromkeys(outcome.refused_launches if self._allows_refused else []):
            yield f"note: a launch was refused: {cause}"
        yield from (f"note: {note}" for note in outcome.notes)
        if outcome.host_ops and with_counters:
            counts = (f"{count} {name}" for name, count in outcome.host_ops.most_common())
            yield f"computed on the host: {', '.join(counts)}"
        if outcome.host_ops and not outcome.launches:
            yield "note: the program launched no kernel but torch's own, so none was simulated"
        yield from described(outcome.findings)
        yield from (f"unchecked: {cause}" for cause in self._obstacles + self._gaps)
        yield f"kernelproof sim: {_summary(outcome)}"

    def as_json(self) -> str:
        outcome = self._outcome
        report = {
            "schema": 1,
            "ran_on": "simulator",
            "status": outcome.status,
            "refusals": [*outcome.refusals, *dict.fromkeys(outcome.refused_launches)],
            "unchecked": self._obstacles + self._gaps,
            "findings": [dataclasses.asdict(finding) for finding in outcome.findings],
            "launches": [_record(launch) for launch in outcome.launches],
            "host_ops": dict(outcome.host_ops.most_common()),
            "notes": outcome.notes,
        }
        return json.dumps(report, indent=1) + "\n"


def _own_runtime(path: str) -> str:
    if _NVIDIAS.match(Path(path).name):
        return f"{path} was called, and NVIDIA's libraries ship no PTX for the simulator to run"
    return (
        f"{path} has a CUDA runtime linked in that is stripped or older than 12, which the "
        "simulator cannot replace. Rebuild it with `-cudart shared`"
    )


def _obstacles(outcome: Outcome, program: str) -> list[str]:
    """What kept the simulator from its work. The program's own status then means nothing."""
    causes = list(map(_own_runtime, outcome.own_runtimes))
    causes += [
        f"{path} was started without the simulator. Leave it LD_PRELOAD and KERNELPROOF_SIM_*"
        for path in outcome.escaped
    ]
    if outcome.lost_records:
        causes.append("a process could not write its records, so findings may be lost")
    if not outcome.simulated and not causes:
        causes.append(f"{program} never called the simulator, so nothing was checked")
    return causes


def _gaps(outcome: Outcome, allows_refused: bool) -> list[str]:
    """What the program left unchecked, though it may have exited 0."""

    def counted(items: list[str]) -> list[str]:
        return [it + f" ({count} times)" * (count > 1) for it, count in Counter(items).items()]

    refused = [] if allows_refused else counted(outcome.refused_launches)
    gaps = [f"a launch was refused: {it}. If that is meant, pass --allow-refused" for it in refused]
    gaps += [f"a kernel was queued and never finished: {it}" for it in counted(outcome.never_ran)]
    gaps += [f"{it} outlived the program, which should wait for it" for it in outcome.left_running]
    if outcome.status >= 0 or len(outcome.killed) > 1:
        gaps += [f"{it} was killed while it used the simulator" for it in outcome.killed]
    if outcome.simulated and not (
        outcome.launches or outcome.host_ops or outcome.findings or outcome.own_runtimes or gaps
    ):
        gaps.append("no kernel ran, so nothing was checked")
    return gaps


def _summary(outcome: Outcome) -> str:
    launches, findings, status = len(outcome.launches), len(outcome.findings), outcome.status
    text = f"{launches} launch{'es' * (launches != 1)} on the simulator, "
    if computed := outcome.host_ops.total():
        text += f"{computed} torch op{'s' * (computed != 1)} on the host, "
    text += f"{findings} finding{'s' * (findings != 1)}"
    if status:
        text += f"; the program {f'exited {status}' if status > 0 else f'died of signal {-status}'}"
    return text


def _resources(launch: Launch) -> Resources | None:
    try:
        return launch.resources()
    except (UsageError, OSError):  # ptxas is too old for the PTX, or has no room for its files
        return None


def _counters(launch: Launch) -> str:
    def traffic(total: int, distinct: int, widths: dict[int, int]) -> str:
        accesses = ", ".join(f"{count} of {width} bytes" for width, count in widths.items())
        return f"{total} sectors, {distinct} distinct; accesses: {accesses or 'none'}"

    read = traffic(launch.sectors_read, launch.distinct_sectors_read, launch.load_widths)
    written = traffic(launch.sectors_written, launch.distinct_sectors_written, launch.store_widths)
    used = _resources(launch)
    ptxas = f"{used.registers} registers, {used.spill_stores} bytes spilled" if used else "unknown"
    stages = f", {launch.stages_in_flight} stages in flight" if launch.stages_in_flight else ""
    return (
        f"{launch.kernel} <<<{launch.grid}, {launch.block}>>> on device {launch.device}\n"
        f"  read     {read}\n"
        f"  written  {written}\n"
        f"  shared   {launch.shared_bytes} bytes, {launch.bank_conflicts} bank conflicts{stages}\n"
        f"  ran      {launch.instructions} warp instructions\n"
        f"  {'code ' if launch.is_amd else 'ptxas'}    {ptxas}"
    )


def _record(launch: Launch) -> dict[str, object]:
    counters = {f.name: getattr(launch, f.name) for f in dataclasses.fields(launch) if f.repr}
    used = _resources(launch)
    return counters | {"ptxas": used._asdict() if used else None}
