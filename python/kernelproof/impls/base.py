"""A Subject says what to test and travels to a worker, which opens it as an Impl."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from kernelproof.device.base import Device

RanOn = Literal["hardware", "simulator", "stand-in", "unknown"]
AnyCase = TypeVar("AnyCase")


@dataclass(frozen=True)
class Impl:
    device: Device
    opened_on: RanOn  # as the runtime that was really loaded says
    functions: Mapping[str, Callable[..., Any]]
    raises_on_bad_index: bool = False  # a GPU cannot, and skips the entry
    extra: Mapping[str, Any] = field(default_factory=dict)  # goes into every row
    refusals: tuple[type[Exception], ...] = (ValueError, TypeError, IndexError)  # not crashes
    absence: str = ""  # why it has no functions at all
    memory: dict[Any, Any] = field(default_factory=dict)  # what earlier cases found out about it

    @property
    def ran_on(self) -> RanOn:
        """Ask after a case: someone else's code chooses its runtime as it goes."""
        return "simulator" if self.device.is_simulated else self.opened_on


class Subject(ABC):
    backend: str
    name: str
    devices: tuple[int, ...] = (0,)
    workers_per_device = 1
    settings: tuple[str, ...] = ()  # further ways to make a call; see Device.within
    is_ours = True  # our own kernels may decline no case
    notice = ""  # said before and after the run, such as that it is simulated
    must_simulate = False  # it was asked to, and only its own code decides whether it does
    contains_failures = False  # a case that fails, and is answered, leaves its worker sound
    keeps_outputs_in: Path | None = None  # a folder, for `replay --save` or for a comparison
    compares_with: "Subject | None" = None  # one that has run already, and kept its outputs

    @abstractmethod
    def open(self, device: int) -> Impl: ...

    @abstractmethod
    def artifact_sha256(self, op: str) -> str:
        """Of the file that holds the op, or "" if none does."""

    @abstractmethod
    def replay_flags(self) -> list[str]:
        """The flags that choose this subject again."""

    def fingerprint(self) -> str:
        """Changes with the build, for a subject whose `artifact_sha256` is known only once open."""
        return ""

    def own_cases(self, cases: list[AnyCase]) -> list[AnyCase]:
        """Those that concern it. A program that does only attention is not asked for norms."""
        return cases

    def part_for(self, case: Any) -> "Subject":
        """What runs the case, for a target that has more than its modules."""
        return self

    def replay_environment(self) -> dict[str, str]:
        """The user's variables that decide what runs."""
        return {}

    def worker_environment(self) -> dict[str, str]:
        return {}


@dataclass(frozen=True)
class Placement:
    """Where the user asked for it to run."""

    on: str = "auto"  # or "hardware", or "sim"
    devices: tuple[int, ...] = ()  # every visible one if empty
