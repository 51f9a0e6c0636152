"""One workload: places its arguments, verifies every contender, then times them."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from kernelproof.bench.arrays import Placed, extent
from kernelproof.bench.check import Checker
from kernelproof.bench.results import OLDER, OURS, Entry, Result
from kernelproof.bench.station import IDLE_INSTRUCTIONS, Station
from kernelproof.bench.timing import COLD_CACHES, interleave, times_as_long
from kernelproof.catalog import all_specs
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.specs.operand import Operand, operands_of
from kernelproof.specs.peers import eager
from kernelproof.specs.workload import Call, Goal, Peer, Returning, Workload

_MOST_COPIES = 64
_YARDSTICK, _METRONOME = "limit", "pace"
_RAN = (Status.GREEN, Status.DRIFT, Status.BAD_SHAPE)


def _failed(error: Exception) -> Entry:
    said = str(error).strip().partition("\n")[0]
    if isinstance(error, ImportError | NotImplementedError):
        return Entry(Status.SKIPPED.value, said)
    return Entry(Status.LAUNCH_FAIL.value, f"{type(error).__name__}: {said}")


@dataclass
class Contest:
    workload: Workload
    station: Station
    builds: Mapping[str, Impl]  # ours, and perhaps an older one
    peer_names: Sequence[str]

    def __post_init__(self) -> None:
        workload = self.workload
        self._spec = all_specs()[workload.case.op]
        tile = self._spec.arguments(workload.case, 0)
        self._checker = Checker(workload, tile)
        self._arguments = workload.enlarge(tile, workload.tiles)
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
        for threads in thread_counts:
            station.use_threads(threads)
            yield self._race(threads, contenders, dict(entries), seconds)

    def _race(
        self,
        threads: int,
        contenders: Mapping[str, Peer],
        entries: dict[str, Entry],
        seconds: float,
    ) -> Result:
        workload, station, stopwatches = self.workload, self.station, {}
        for name in (name for name, entry in entries.items() if entry.status in _RAN):
            try:
                calls = [self._call(name, contenders[name], copy) for copy in self._copies]
                stopwatches[name] = station.stopwatch(calls, name not in self.builds)
            except Exception as error:  # such as a peer that cannot be captured in a graph
                entries[name] = _failed(error)
        yardstick = (
            station.yardstick(workload.limit, workload.case.dtype) if workload.limit else None
        )
        if yardstick:
            stopwatches[_YARDSTICK] = yardstick.stopwatch
        if metronome := station.metronome():
            stopwatches[_METRONOME] = metronome
        samples = interleave(stopwatches, seconds)
        ours = samples.get(OURS)
        timed = {n: entries[n].timed(samples[n], ours) for n in entries if n in samples}
        result = self._result(threads, entries | timed)
        if workload.case.dtype.name != "fp32":
            result.goal = station.goal(workload)
        if yardstick:
            result.limit = yardstick.limit
            result.limit_rate = yardstick.work / statistics.median(samples[_YARDSTICK])
        if yardstick and ours:
            result.share = times_as_long(samples[_YARDSTICK], ours) * result.work / yardstick.work
        if metronome and ours:
            result.pace = IDLE_INSTRUCTIONS / statistics.median(samples[_METRONOME][: len(ours)])
        return result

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
            call = self._call(name, peer, placed)
            returned = self.station.run(call, name not in self.builds)
            arrays = returned if isinstance(returned, tuple | list) else (returned,)
            results = {n: self.station.fetch(arrays[i]) for i, n in enumerate(self._spec.returns)}
            fresh = self._fresh_outputs(call, returned)
        except Exception as error:
            return _failed(error)
        counters = device.take_counters().get("counters", {})
        if findings := device.take_findings():
            return Entry(Status.FAULT.value, findings[0])
        status, detail = self._checker.check(results | placed.read_outputs() | fresh)
        return Entry(status.value, detail, counters=counters)

    def _fresh_outputs(self, call: Call, returned: object) -> dict[str, Operand]:
        outputs = call.outputs(returned) if isinstance(call, Returning) else {}
        return {
            name: self.station.fetch(tensor.reshape(self._arguments[name].shape))
            for name, tensor in outputs.items()
        }

    def _result(self, threads: int, entries: dict[str, Entry]) -> Result:
        workload = self.workload
        return Result(
            *(workload.case.name, workload.shape, threads, workload.work * workload.tiles),
            *(workload.limit, Goal(), entries, workload.cold),
        )
