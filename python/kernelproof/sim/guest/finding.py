"""A finding, as the simulator's records give it."""

import json
from dataclasses import dataclass
from typing import Any

Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Finding:
    """One mistake. Where several threads made it, this is one of the lowest block."""

    kind: str
    detail: str
    kernel: str | None
    block: Dim3 | None
    thread: Dim3 | None
    address: int | None
    instruction: str | None
    source: str | None  # "file:line", given -lineinfo
    caller: str | None  # the kernel's own line, into which `source` was inlined
    count: int
    launched_from: str | None = None  # the host's lines: in Python, or in C++ given -g

    def __str__(self) -> str:
        source = self.source
        if source and self.caller not in (None, source):
            source = f"{source}, inlined at {self.caller}"
        where = [
            self.kernel and f"kernel {self.kernel}",
            self.block and f"block {self.block}, thread {self.thread}",
            self.address is not None and f"address {self.address:#x}",
            source and f"at {source}",
            self.instruction and f"in `{self.instruction}`",
            self.count > 1 and f"{self.count} times",
            self.launched_from and f"launched from {self.launched_from}",
        ]
        return "; ".join([f"{self.kind}: {self.detail}", *(str(part) for part in where if part)])

    @property
    def mistake(self) -> tuple[object, ...]:
        """Equal for the findings that one line makes in launch after launch."""
        what = self.instruction if self.kernel and not self.source else self.source or self.detail
        return self.kind, self.kernel, what, self.launched_from


def fields_of(record: str) -> dict[str, Any]:
    fields = json.loads(record)
    return {name: tuple(it) if isinstance(it, list) else it for name, it in fields.items()}


def described(findings: list[Finding]) -> list[str]:
    """A line for each mistake. Unwritten values come last, as they often follow from another."""
    alike: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda it: it.kind == "uninitialised"):
        alike.setdefault(finding.mistake, []).append(finding)
    return [
        f"{first}" + f"; and {len(rest)} more like it" * bool(rest)
        for first, *rest in alike.values()
    ]
