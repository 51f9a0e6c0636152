"""One workload: places its arguments, verifies every contender, then times them."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from kernelproof.bench.arrays import Placed, extent
from kernelproof.bench.check import check
from kernelproof.bench.peers import eager
from kernelproof.bench.results import OLDER, OURS, Entry, Result
from kernelproof.bench.station import Station
from kernelproof.bench.timing import COLD_CACHES, interleave
from kernelproof.bench.workload import Call, Goal, Peer, Workload
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.specs import all_specs
from kernelproof.specs.operand import operands_of

_MOST_COPIES = 64
_YARDSTICK = "limit"


@dataclass
class Contest:
    workload: Workload
    station: Station
    builds: Mapping[str, Impl]  # ours, and perhaps an older one
    peer_names: Sequence[str]

    def __post_init__(self) -> None:
        workload = self.workload
        self._spec = all_specs()[workload.case.op]
        self._tile = self._spec.arguments(workload.case, 0)
        self._arguments = workload.enlarge(self._tile, workload.tiles)
        self._copies = [Placed(self.station.device, self._arguments)]

    def free(self) -> None:
        for copy in self._copies:
            copy.free()

    def count(self) -> Result:
        """What a simulator counted in one call of each build. It has no times to give."""
        return self._result(0, {name: self._verify(name, p) for name, p in self._builds().items()})

    def time(self, seconds: float) -> Iterator[Result]:
        """A result for each thread count."""
        workload, station = self.workload, self.station
        peers = {name: peer for name, peer in workload.peers.items() if name in self.peer_names}
        contenders = self._builds() | peers
        thread_counts = station.thread_counts if workload.cold else station.thread_counts[-1:]
        self._add_copies()
        station.use_threads(thread_counts[-1])
        entries = {name: self._verify(name, peer) for name, peer in contenders.items()}
        ran = [n for n, entry in entries.items() if entry.status in ("GREEN", "DRIFT", "BAD_SHAPE")]

        for threads in thread_counts:
            station.use_threads(threads)
            stopwatches = {
                name: station.stopwatch(
                    [self._call(name, contenders[name], copy) for copy in self._copies],
                    name not in self.builds,
                )
                for name in ran
            }
            yardstick = workload.limit and station.yardstick(workload.limit, workload.case.dtype)
            if yardstick:
                stopwatches[_YARDSTICK] = yardstick.stopwatch
            samples = interleave(stopwatches, seconds)
            timed = {name: entries[name].timed(samples[name]) for name in ran}
            result = self._result(threads, entries | timed)
            if yardstick:
                result.limit_rate = yardstick.work / statistics.median(samples[_YARDSTICK])
            yield result

    def _builds(self) -> dict[str, Peer]:
        return {
            name: partial(self._build_call, name) for name in (OURS, OLDER) if name in self.builds
        }

    def _build_call(self, name: str, *args: object, **kwargs: object) -> Call:
        op, functions = self.workload.case.op, self.builds[name].functions
        if op not in functions:
            raise NotImplementedError(f"it has no {op}")
        return eager(functions[op])(*args, **kwargs)

    def _add_copies(self) -> None:
        """Enough that each has left the cache before its next turn."""
        if self.workload.cold:
            size = sum(map(extent, operands_of(self._arguments).values()))
            if self.workload.limit in ("copy", "read"):
                size = min(size, self.workload.work * self.workload.tiles)
            copies = min(math.ceil(COLD_CACHES * self.station.cache_bytes / size), _MOST_COPIES)
            self._copies += [Placed(self.station.device, self._arguments) for _ in range(1, copies)]

    def _call(self, name: str, peer: Peer, copy: Placed) -> Call:
        convert = self.station.for_us if name in self.builds else self.station.for_peers
        call: Call = copy.bind(peer, convert)
        return call

    def _verify(self, name: str, peer: Peer) -> Entry:
        placed, device = self._copies[0], self.station.device
        placed.reset_outputs()
        device.take_counters()
        try:
            returned = self.station.run(self._call(name, peer, placed), name not in self.builds)
            arrays = returned if isinstance(returned, tuple | list) else (returned,)
            results = {n: self.station.fetch(arrays[i]) for i, n in enumerate(self._spec.returns)}
        except (ImportError, NotImplementedError) as error:
            return Entry(Status.SKIPPED.value, str(error).partition("\n")[0])
        except Exception as error:
            said = f"{type(error).__name__}: {error}".partition("\n")[0]
            return Entry(Status.LAUNCH_FAIL.value, said)
        counters = device.take_counters()
        if findings := device.take_findings():
            return Entry(Status.FAULT.value, findings[0])
        status, detail = check(self.workload, self._tile, results | placed.read_outputs())
        return Entry(status.value, detail, counters=counters)

    def _result(self, threads: int, entries: dict[str, Entry]) -> Result:
        workload = self.workload
        has_goal = threads > 0 and workload.case.dtype.name != "fp32"
        return Result(
            *(workload.case.name, workload.shape, threads, workload.work * workload.tiles),
            *(workload.limit, workload.goal if has_goal else Goal(), entries),
        )
