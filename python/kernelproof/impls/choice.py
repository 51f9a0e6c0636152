"""Which subjects the user asks for, and on which devices. It needs no numpy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kernelproof.errors import UsageError
from kernelproof.specs.reference import Reference

PLACES = ("auto", "hardware", "sim")


@dataclass(frozen=True)
class Choice:
    backend: str | None = None
    arch: tuple[str, ...] = ()
    prebuilt: Path | None = None
    build: Literal["all", "stale", "nothing"] = "nothing"  # before the run
    on: str | None = None
    devices: tuple[int, ...] = ()  # every visible one if empty

    # Someone else's kernels, instead of the staged ones.
    impl: tuple[str, ...] = ()
    reference: Reference | None = None  # that they are judged against, in place of our ops
    exe: Path | None = None
    exe_features: tuple[str, ...] = ()
    hsaco: Path | None = None
    kernel: str | None = None
    are_cases_picked: bool = True  # if not, that kernel's name must say which it takes

    @property
    def is_foreign(self) -> bool:
        return bool(self.impl or self.exe or self.hsaco)

    @property
    def place(self) -> str:
        """KERNELPROOF_ON is a default for every command, so only `on` insists."""
        place = self.on or os.environ.get("KERNELPROOF_ON") or "auto"
        if place not in PLACES:
            raise UsageError(f"KERNELPROOF_ON is {place!r}, expected one of {', '.join(PLACES)}")
        return place
