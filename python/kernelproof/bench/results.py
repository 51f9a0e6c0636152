"""What a benchmark found, and its JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kernelproof.bench.timing import times_as_long
from kernelproof.errors import UsageError
from kernelproof.files import write_whole
from kernelproof.specs.workload import Goal

SCHEMA = 1
OURS, OLDER = "kernelproof", "against"
_MAX_BYTES = 64 << 20
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass
class Entry:
    """One contender's verdict and, unless it could not run, its times."""

    status: str = "GREEN"
    detail: str = ""
    seconds: float | None = None  # the median for one call
    spread: float = 0  # the interquartile range, as a share of the median
    samples: int = 0
    counters: dict[str, Any] = field(default_factory=dict)  # on a simulator
    over_ours: float | None = None  # its time over ours, round by round

    def timed(self, samples: list[float], ours: list[float] | None = None) -> "Entry":
        low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
        timing = median, (high - low) / median, len(samples)
        ratio = times_as_long(samples, ours) if ours else None
        return Entry(self.status, self.detail, *timing, over_ours=ratio)


@dataclass
class Result:
    name: str
    shape: list[int]
    threads: int  # 0 on a GPU
    work: int  # bytes read and written, or floating-point operations if the limit is "matmul"
    limit: str | None
    goal: Goal
    entries: dict[str, Entry]
    cold: bool  # whether its arrays were kept out of the cache
    limit_rate: float | None = None  # work a second, measured in turns with the entries
    share: float | None = None  # our rate over the limit's, round by round
    pace: float | None = None  # idle instructions a second on each thread, in the same rounds
    above_limit: list[str] = field(default_factory=list)  # contenders that outran a ceiling

    @property
    def label(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def dtype(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def ours(self) -> Entry:
        return self.entries[OURS]

    def of_limit(self, contender: str = OURS) -> float | None:
        if self.share and (ratio := self.over(contender)):
            return self.share / ratio
        seconds = self.entries[contender].seconds
        return self.work / seconds / self.limit_rate if seconds and self.limit_rate else None

    def over(self, contender: str | None) -> float | None:
        """How many times as fast as the contender we are."""
        theirs = self.entries[contender] if contender in self.entries else Entry()
        if not (theirs.seconds and self.ours.seconds):
            return None
        return theirs.over_ours or theirs.seconds / self.ours.seconds

    @property
    def best_peer(self) -> str | None:
        """The fastest, whether or not its values were right."""
        timed = [
            (self.over(name) or e.seconds, name) for name, e in self.entries.items() if e.seconds
        ]
        return min(((s, n) for s, n in timed if n not in (OURS, OLDER)), default=(0, None))[1]

    @property
    def marked_peer(self) -> str:
        """The best peer's name, with a star if its values were wrong."""
        name = self.best_peer
        return "-" if name is None else name + "*" * (self.entries[name].status != "GREEN")

    def missed(self) -> list[str]:
        """The goals that were measured and not reached."""
        share, ratio, seconds = self.of_limit(), self.over(self.best_peer), self.ours.seconds
        goal, missed = self.goal, []
        if share and share < goal.of_limit:
            missed.append(f"{goal.of_limit:g} of {self.limit}")
        if ratio and ratio < goal.over_peers:
            missed.append(f"{goal.over_peers:g}x")
        if seconds and goal.seconds and seconds > goal.seconds:
            missed.append(f"{goal.seconds * 1e6:g} us")
        return missed


@dataclass
class Report:
    machine: dict[str, Any]
    results: list[Result]
    is_partial: bool = False  # the run was interrupted, or crashed

    @property
    def is_timed(self) -> bool:
        return self.machine.get("ran_on") == "hardware"

    def pace_of(self, result: Result) -> float | None:
        """As a share of the best pace in this report."""
        return result.pace and result.pace / max(each.pace or 0 for each in self.results)

    def write(self, path: Path) -> None:
        rows = [
            asdict(it) | {"of_limit": it.of_limit(), "over_best_peer": it.over(it.best_peer)}
            for it in self.results
        ]
        lines = ",\n".join(json.dumps(row) for row in rows)
        head = json.dumps({"schema": SCHEMA, "machine": self.machine, "partial": self.is_partial})
        write_whole(path, f'{head[:-1]}, "results": [\n{lines}\n]}}\n')

    @classmethod
    def read(cls, path: Path) -> "Report":
        try:
            with path.open("rb") as file:
                content = file.read(_MAX_BYTES + 1)
            if len(content) > _MAX_BYTES:
                raise ValueError("it is over 64 MiB")
            data = json.loads(content)
            if data["schema"] != SCHEMA:
                raise UsageError(
                    f"{path} has schema {data['schema']!r}, and this kernelproof reads {SCHEMA}"
                )
            results = [_result(row) for row in data["results"]]
            if not results:
                raise ValueError("it has no results")
            return cls(dict(data["machine"]), results, bool(data.get("partial")))
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        except _DAMAGE as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise UsageError(f"{path} is not a report of kernelproof bench: {cause}") from error


def _positive(row: dict[str, Any], key: str, is_optional: bool = False) -> float | None:
    value = row.get(key) if is_optional else row[key]
    if value is not None and not (isinstance(value, int | float) and 1e-30 < value < 1e30):
        raise ValueError(f"{key!r} is {value!r}, expected a positive number")
    return value and float(value)


def _result(row: dict[str, Any]) -> Result:
    entries = {
        name: Entry(
            *(str(entry["status"]), str(entry["detail"]), _positive(entry, "seconds")),
            *(float(entry["spread"]), int(entry["samples"]), dict(entry["counters"])),
            _positive(entry, "over_ours", is_optional=True),
        )
        for name, entry in row["entries"].items()
    }
    if OURS not in entries:
        raise KeyError(OURS)
    return Result(
        *(str(row["name"]), [int(size) for size in row["shape"]], int(row["threads"])),
        *(int(_positive(row, "work") or 0), row["limit"] and str(row["limit"])),
        Goal(**{name: float(value) for name, value in row["goal"].items()}),
        entries,
        bool(row["cold"]),
        _positive(row, "limit_rate"),
        _positive(row, "share", is_optional=True),
        _positive(row, "pace", is_optional=True),
        [str(name) for name in row.get("above_limit", ())],
    )
