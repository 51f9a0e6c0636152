"""The verdict on one case, as reports hold it."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

SCHEMA = 1


class Status(str, Enum):
    GREEN = "GREEN"
    DRIFT = "DRIFT"  # wrong values
    FAULT = "FAULT"  # memory touched outside the outputs, a race, or an input changed
    BAD_SHAPE = "BAD_SHAPE"
    LAUNCH_FAIL = "LAUNCH_FAIL"  # an error or a crash
    TIMEOUT = "TIMEOUT"
    BUILD_FAIL = "BUILD_FAIL"
    REJECTED = "REJECTED"  # the kernel declined the case
    SKIPPED = "SKIPPED"

    def __str__(self) -> str:
        return self.value


@dataclass
class Row:
    family: str
    name: str
    status: Status
    dtype: str
    shape: list[int]
    max_abs_diff: float = 0.0
    max_rel_diff: float = 0.0
    rtol: float = 0.0
    atol: float = 0.0  # the bound at the worst element
    margin: float = 0.0  # that element's error, less its bound
    detail: str = ""
    extra: dict[str, Any] = field(default_factory=dict)
    schema: int = SCHEMA
    backend: str = ""
    device: str = ""
    ran_on: str = "unknown"
    artifact_sha256: str = ""
    replay: str = ""

    @property
    def failed(self) -> bool:
        if self.status is Status.REJECTED:
            return not self.extra.get("foreign", False)
        return self.status not in (Status.GREEN, Status.SKIPPED)


def exit_status(rows: list[Row]) -> int:
    passed = any(row.status is Status.GREEN for row in rows)
    return 0 if passed and not any(row.failed for row in rows) else 1
