"""How much memory cases take, and how much a host can give them."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from kernelproof.catalog.lookup import spec_of
from kernelproof.specs.case import Case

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
