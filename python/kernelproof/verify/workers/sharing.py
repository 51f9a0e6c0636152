"""Shares cases out by the memory that they take: over hosts, and within what each can give."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelproof.row import ShardLabel
from kernelproof.specs.case import Case
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.trial.rows import Options

_SHARE_OF_FREE = 0.8
_CGROUPS = Path("/sys/fs/cgroup")


def memory_of(case: Case) -> int:
    return spec_of(case).memory(case)


def largest_first(cases: Iterable[Case]) -> list[Case]:
    """The same order on every host."""
    return sorted(cases, key=lambda case: (-memory_of(case), case.name))


def default_budget() -> int:
    return int(_SHARE_OF_FREE * min(_available(), *_cgroup_limits(), 1 << 62))


def _available() -> int:
    with contextlib.suppress(OSError):
        if found := re.search(r"MemAvailable: *(\d+) kB", Path("/proc/meminfo").read_text()):
            return int(found[1]) << 10
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _cgroup_limits() -> Iterator[int]:
    """A container sees its host's memory, and is killed at its own limit or at a parent's."""
    files = [_CGROUPS / "memory/memory.limit_in_bytes"]
    with contextlib.suppress(OSError):
        for own in re.findall(r"^0::/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE):
            files += [_CGROUPS / group / "memory.max" for group in (own, *Path(own).parents)]
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            yield int(file.read_text())


@dataclass(frozen=True)
class Shard:
    """One of N pieces of a run. Every host cuts the same cases in the same way."""

    index: int  # from 1
    count: int

    def of(self, cases: Sequence[Case]) -> list[Case]:
        """Cases are dealt by size, forth and back, so that the pieces take about as long."""
        own = (self.index - 1, 2 * self.count - self.index)
        dealt = enumerate(largest_first(cases))
        names = {case.name for turn, case in dealt if turn % (2 * self.count) in own}
        return [case for case in cases if case.name in names]

    def label(self, cases: Sequence[Case], options: Options) -> ShardLabel:
        """What a row carries, so that `kernelproof report` can tell whether the run is whole."""
        run = json.dumps([sorted(case.name for case in cases), options.seed, options.slack])
        run += " strict" * options.strict
        digest = hashlib.sha256(run.encode()).hexdigest()[:16]
        return {"index": self.index, "count": self.count, "cases": len(cases), "run": digest}
