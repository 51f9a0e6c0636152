"""What the simulator reports: findings, and the counters of each launch."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from kernelproof.sim.guest.finding import Dim3, Finding, fields_of
from kernelproof.sim.ptxas import Resources, resources_of

SECTOR_BYTES = 32


class Site(NamedTuple):
    """One instruction's share of a launch's counters."""

    instruction: str
    position: int  # its line in the PTX
    source: str
    caller: str
    executed: int
    sectors_read: int
    sectors_written: int
    width: int
    global_loads: int
    global_stores: int
    bank_conflicts: int


@dataclass(frozen=True)
class Launch:
    """One kernel launch. All its figures are counts."""

    kernel: str
    symbol: str
    device: int
    grid: Dim3
    block: Dim3
    shared_bytes: int
    instructions: int  # once for each warp
    sectors_read: int  # summed over the warps' accesses
    sectors_written: int
    distinct_sectors_read: int  # each sector once, however often it was touched
    distinct_sectors_written: int
    load_widths: dict[int, int]  # bytes a thread, to the number of such global accesses
    store_widths: dict[int, int]
    bank_conflicts: int  # passes over the banks of shared memory beyond the fewest possible
    ptx: str = field(repr=False, compare=False)
    _sites: str = field(repr=False, compare=False)
    stages_in_flight: int = 0  # the most mbarriers of a block with bulk copies not yet waited for

    @cached_property
    def sites(self) -> list[Site]:
        """The instructions that ran."""
        return [Site(*row) for row in json.loads(self._sites)]

    @property
    def is_amd(self) -> bool:
        """Then there is no PTX, and `ptx` holds what the code object says of its resources."""
        return self.ptx.startswith('{"registers"')

    def resources(self, arch: str = "sm_80") -> Resources | None:
        """Registers and spills, from an AMD code object or ptxas. None if the host has no ptxas."""
        if self.is_amd:
            return Resources(**json.loads(self.ptx))
        return resources_of(self.ptx, self.symbol, arch)


class Reader:
    """Parses the records of machine/journal.h. An image comes once, before its first launch."""

    def __init__(self) -> None:
        self._images: dict[int, str] = {}
        self.started = False  # whether any process called the simulator
        self.refusals: list[str] = []  # the causes of calls that returned an error
        self.refused_launches: list[str] = []  # and of those that were to launch a kernel
        self.own_runtimes: list[str] = []  # the files whose runtime could not be replaced
        self.notes: list[str] = []
        self.host_ops: Counter[str] = Counter()  # torch's own, by name
        self.escaped: list[str] = []  # the programs that were started without the simulator
        self.is_damaged = False  # whether a record was cut short
        self.unended: dict[int, str] = {}  # the names of processes that have not signed off
        self._names: dict[int, str] = {}
        self._pending: Counter[tuple[int, str]] = Counter()  # by process and kernel

    @property
    def pending(self) -> list[str]:
        """The kernels that were queued and have not run to their end."""
        return [kernel for _, kernel in self._pending.elements()]

    def read(self, records: str) -> tuple[list[Finding], list[Launch]]:
        findings: list[Finding] = []
        launches: list[Launch] = []
        for record in records.split("\n")[:-1]:
            kind, *parts = record.split("\t")
            try:
                if kind == "finding":
                    findings.append(Finding(**fields_of(parts[0])))
                elif kind == "launch":
                    launches.append(self._launch(fields_of(parts[0]), parts[1]))
                else:
                    self._note(kind, parts)
            except (ValueError, LookupError):
                self.is_damaged = True
        return findings, launches

    def _note(self, kind: str, parts: list[str]) -> None:
        if kind == "image":
            self._images[int(parts[0])] = json.loads(parts[1])
        elif kind == "refusal":
            self.refusals.append(json.loads(parts[0]))
        elif kind == "refused-launch":
            self.refused_launches.append(json.loads(parts[0]))
        elif kind == "own-runtime":
            self.own_runtimes.append(json.loads(parts[0]))
        elif kind == "note":
            self.notes.append(json.loads(parts[0]))
        elif kind == "host-op":
            self.host_ops[json.loads(parts[0])] += 1
        elif kind == "escaped":
            self.escaped.append(parts[0])
        elif kind == "end":
            self.unended.pop(int(parts[0]), None)
        elif kind == "start":
            self.started = True
            self.unended[int(parts[0])] = self._names[int(parts[0])] = json.loads(parts[1])
        elif kind == "queued":
            self.unended[int(parts[0])] = self._names.get(int(parts[0]), "forked")
            self._pending[int(parts[0]), json.loads(parts[1])] += 1
        elif kind == "ran":
            self._pending[int(parts[0]), json.loads(parts[1])] -= 1
        else:
            raise ValueError(kind)

    def _launch(self, totals: dict[str, Any], sites: str) -> Launch:
        for name in ("load_widths", "store_widths"):
            totals[name] = dict(totals[name])
        return Launch(ptx=self._images[totals.pop("image")], _sites=sites, **totals)
