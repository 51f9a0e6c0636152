"""The verdict on one case, as reports hold it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

SCHEMA = 1
DECLINED = "declined"  # as a term of --skip: whatever the kernel says that it lacks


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


def has_term(name: str, tags: Iterable[str], term: str) -> bool:
    """How --only and --skip match a case. Slashes around its name let a term be a whole part."""
    if "+" in term and "/" not in term:  # the words of a combination, in any order
        return set(term.split("+")) - {""} <= set(re.split("[+/]", name))
    return term in f"/{name}/" or any(term in tag for tag in tags)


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

    @property
    def may_be_declined(self) -> bool:
        """Not a combination for which no other could stand in, as its other pairs are lost."""
        return self.status is Status.REJECTED and self.extra.get("instead") != []

    @property
    def is_unverified(self) -> bool:
        """It was selected, and was declined or not run. That fails the run too."""
        return bool(self.extra.get("unverified"))


def exit_status(rows: list[Row]) -> int:
    passed = any(row.status is Status.GREEN for row in rows)
    return 0 if passed and not any(row.failed or row.is_unverified for row in rows) else 1


def leave_out_declined(rows: list[Row]) -> None:
    """For `--skip declined`."""
    for row in rows:
        if row.may_be_declined and row.extra.pop("unverified", False):
            row.extra["left_out"] = True
