"""Subject and Impl, as `kernelproof.verify` defines them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelproof.device.base import Device
from kernelproof.row import Extra, RanOn, Status
from kernelproof.specs.case import Case

CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Impl:
    device: Device
    opened_on: RanOn  # as the runtime that was really loaded says
    functions: Mapping[str, Callable[..., Any]]
    raises_on_bad_index: bool = False  # a GPU cannot, and skips the entry
    extra: Extra = field(default_factory=Extra)  # goes into every row
    refusals: tuple[type[Exception], ...] = (ValueError, TypeError, IndexError)  # not crashes
    absence: str = ""  # why it has no functions at all
    failure: tuple[Status, str] | None = None  # every case's verdict, as it could not be loaded
    measure: Callable[[Case], Extra] | None = None  # more for the row of a case that has passed
    memory: dict[Any, Any] = field(default_factory=dict)  # what earlier cases found out about it

    @property
    def ran_on(self) -> RanOn:
        """Ask after a case: someone else's code chooses its runtime as it goes."""
        return "simulator" if self.device.is_simulated else self.opened_on


class Subject(ABC):
    backend: str
    name: str
    sha256 = ""  # of its file, if it has only one
    flags: Sequence[str] = ()  # those that choose it again
    variables: Mapping[str, str] = {}  # the user's, that decide what runs
    environment: Mapping[str, str] = {}  # what its workers get beside that
    devices: tuple[int, ...] = (0,)
    workers_per_device = 1
    settings: tuple[str, ...] = ()  # further ways to make a call; see Device.within
    is_ours = True  # our own kernels may decline no case
    wraps_a_vendor = False  # then our extra promises bind only under --strict, and it has limits
    notice = ""  # said before and after the run, such as that it is simulated
    is_simulated = False  # known to be, before it is opened
    must_simulate = False  # it was asked to, and only its own code decides whether it does
    contains_failures = False  # a case that fails, and is answered, leaves its worker sound
    keeps_outputs_in: Path | None = None  # a folder, for `replay --save` or for a comparison
    scratch: Path | None = None  # a folder for this run, whose files all follow from `sha256`
    compares_with: "Subject | None" = None  # one that has run already, and kept its outputs

    @abstractmethod
    def open(self, device: int) -> Impl: ...

    def artifact_sha256(self, op: str) -> str:
        """Of the file that holds the op, or "" if none does."""
        return self.sha256

    def fingerprint(self) -> str:
        """Changes with the build, for a subject whose `artifact_sha256` is known only once open."""
        return ""

    def own_cases(self, cases: list[Case]) -> list[Case]:
        """Those that concern it. A program that does only attention is not asked for norms."""
        return cases

    def part_for(self, case: Case) -> "Subject":
        """What runs the case, for a target that has more than its modules."""
        return self


def users_variables(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}
