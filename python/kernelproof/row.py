"""The verdict on one case, as reports hold it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, TypedDict

SCHEMA = 1
DECLINED = "declined"  # as a term of --skip: whatever the kernel says that it lacks

RanOn = Literal["hardware", "simulator", "stand-in", "unknown"]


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


WRONG_ANSWERS = (Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)


class NoAnswerError(Exception):
    """A process or a call that ran a case gave nothing that could be judged."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class HeatMap(TypedDict):
    output: str
    shape: list[int]
    rows: list[str]  # a digit for each cell


class Versus(TypedDict):
    target: str
    elements: int
    differing: int
    max_abs_diff: float
    share_of_bound: float


class ShardLabel(TypedDict):
    index: int
    count: int
    cases: int  # of all shards
    run: str


class _Named(TypedDict, total=False):
    name: str


class Smallest(_Named):
    shape: list[int]
    sizes: dict[str, int]
    detail: str
    replay: str


class Extra(TypedDict, total=False):
    # What was asked.
    target: str  # the subject's name
    foreign: bool
    tags: list[str]
    element_type: str  # where `dtype` cannot say it
    seed: int
    slack: float
    strict: bool
    shard: ShardLabel
    # What ran it.
    device_id: int
    host: str
    isa: str
    version: str
    kernel_name: str
    hsaco_bytes: int
    counters: dict[str, int]  # a simulator's
    kernels: list[str]  # that it ran
    # Its values.
    share_of_bound: float
    bias: float
    output_crc: str  # of the outputs' bits, to compare runs and devices by
    notes: dict[str, str]  # by the promise that was broken
    pattern: str
    cause: str
    heat_map: HeatMap
    smallest: Smallest
    versus: Versus
    latency_ms: float
    reference_latency_ms: float
    # Why it has no verdict.
    unverified: bool
    left_out: bool
    instead: list[str]  # the combinations that passed in its place
    spec_error: bool
    inconclusive: bool
    # How the run went.
    worker_lost: bool
    broke_the_device: bool
    device_retired: bool
    moved_from: list[str]
    kept: str
    reused: bool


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
    extra: Extra = field(default_factory=Extra)
    schema: int = SCHEMA
    backend: str = ""
    device: str = ""
    ran_on: RanOn = "unknown"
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


def failed_step(step: str, target: str, backend: str, detail: str) -> Row:
    """The row of something other than a case, such as a build."""
    status = Status.BUILD_FAIL if step == "build" else Status.LAUNCH_FAIL
    row = Row(step, f"{step}/{target}", status, "fp32", [], detail=detail, backend=backend)
    row.extra["target"] = target
    if command := {"build": "build", "device": "verify"}.get(step):
        row.replay = f"kernelproof {command} --backend {backend}"
    return row


def exit_status(rows: Sequence[Row]) -> int:
    passed = any(row.status is Status.GREEN for row in rows)
    return 0 if passed and not any(row.failed or row.is_unverified for row in rows) else 1
