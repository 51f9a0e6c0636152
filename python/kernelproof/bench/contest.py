"""One workload: places its arguments, verifies every contender, then times them."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kernelproof.bench.results import OURS, Entry, Result
from kernelproof.bench.timing import (
    COLD_CACHES,
    IDLE_INSTRUCTIONS,
    Timer,
    interleave,
    times_as_long,
)
from kernelproof.catalog import all_specs
from kernelproof.impls.base import Impl
from kernelproof.numerics.formats import Array, DType
from kernelproof.row import Status
from kernelproof.specs.operand import Operand
from kernelproof.specs.spec import Results
from kernelproof.specs.workload import Call, Goal, Peer, Returning, Workload
from kernelproof.verify.trial.rig import NAN_POISON, Rig, fetched
from kernelproof.verify.trial.verdict import DecidedError, OneCase, Verdict, judged

_MOST_COPIES = 64
_CLOCKS_DIFFER = 1.05  # a core need not keep one clock rate for both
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
    timer: Timer
    builds: Mapping[str, Impl]  # ours, and perhaps an older one
    peer_names: Sequence[str]

    def __post_init__(self) -> None:
        workload = self.workload
        self._spec = OneCase(all_specs()[workload.case.op])
        self._tile = self._spec.arguments(workload.case, 0)
        self._arguments = workload.enlarge(self._tile, workload.tiles)
        self._placed = ExitStack()
        self._copies = [self._new_copy()]

    def free(self) -> None:
        self._placed.close()

    def count(self) -> Result:
        """What a simulator counted in one call of each build. It has no times to give."""
        return self._result(0, {name: self._verify(name, p) for name, p in self._builds().items()})

    def time(self, seconds: float) -> Iterator[Result]:
        """A result for each thread count."""
        workload, timer = self.workload, self.timer
        peers = {name: peer for name, peer in workload.peers.items() if name in self.peer_names}
        contenders = self._builds() | peers
        thread_counts = timer.thread_counts if workload.cold else timer.thread_counts[-1:]
        self._add_copies()
        timer.use_threads(thread_counts[-1])
        entries = {name: self._verify(name, peer) for name, peer in contenders.items()}
        for threads in thread_counts:
            timer.use_threads(threads)
            yield self._race(threads, contenders, dict(entries), seconds)

    def _race(
        self,
        threads: int,
        contenders: Mapping[str, Peer],
        entries: dict[str, Entry],
        seconds: float,
    ) -> Result:
        workload, timer, stopwatches = self.workload, self.timer, {}
        for name in (name for name, entry in entries.items() if entry.status in _RAN):
            try:
                bind = partial(self._bound, name, contenders[name])
                calls = [copy.call(bind) for copy in self._copies]
                stopwatches[name] = timer.stopwatch(calls, name not in self.builds)
            except Exception as error:  # such as a peer that cannot be captured in a graph
                entries[name] = _failed(error)
        yardstick = timer.yardstick(workload.limit, workload.case.dtype) if workload.limit else None
        if yardstick:
            stopwatches[_YARDSTICK] = yardstick.stopwatch
        if metronome := timer.metronome():
            stopwatches[_METRONOME] = metronome
        samples = interleave(stopwatches, seconds)
        ours = samples.get(OURS)
        timed = {n: entries[n].timed(samples[n], ours) for n in entries if n in samples}
        result = self._result(threads, entries | timed)
        if workload.case.dtype.name != "fp32":
            result.goal = timer.goal(workload)
        if yardstick and yardstick.is_ceiling:
            best = min(yardstick.seconds, *samples[_YARDSTICK])
            least = best / yardstick.work * result.work / _CLOCKS_DIFFER
            result.above_limit = [n for n, it in timed.items() if (it.seconds or least) < least]
            # A slower turn lost its core to other work, and would flatter every contender.
            samples[_YARDSTICK] = [min(it, best * _CLOCKS_DIFFER) for it in samples[_YARDSTICK]]
        if yardstick:
            result.limit = yardstick.limit
            result.limit_rate = yardstick.work / statistics.median(samples[_YARDSTICK])
        if yardstick and ours:
            result.share = times_as_long(samples[_YARDSTICK], ours) * result.work / yardstick.work
        if metronome and ours:
            result.pace = IDLE_INSTRUCTIONS / statistics.median(samples[_METRONOME][: len(ours)])
        return result

    def _builds(self) -> dict[str, Peer]:
        return {name: partial(self._build_call, impl) for name, impl in self.builds.items()}

    def _build_call(self, impl: Impl, *args: object, **kwargs: object) -> Call:
        if (op := self.workload.case.op) not in impl.functions:
            raise NotImplementedError(f"it has no {op}")
        return partial(impl.functions[op], *args, **kwargs)

    def _new_copy(self) -> Rig:
        rig = self._placed.enter_context(Rig(self.timer.device, self._arguments, is_guarded=False))
        rig.fill(NAN_POISON)
        return rig

    def _add_copies(self) -> None:
        """Enough that each has left the cache before its next turn."""
        if self.workload.cold:
            size = sum(buffer.size for buffer in self._copies[0].buffers)
            if self.workload.limit in ("copy", "read"):
                size = min(size, self.workload.work * self.workload.tiles)
            copies = min(math.ceil(COLD_CACHES * self.timer.cache_bytes / size), _MOST_COPIES)
            self._copies += [self._new_copy() for _ in range(1, copies)]

    def _bound(self, name: str, peer: Peer, /, *args: object, **kwargs: object) -> Call:
        convert = self.timer.for_us if name in self.builds else self.timer.for_peers
        # Named, so that they outlive the peer's exception: freeing one runs Python, which loses it.
        given, named = [*map(convert, args)], {key: convert(each) for key, each in kwargs.items()}
        return peer(*given, **named)

    def _verify(self, name: str, peer: Peer) -> Entry:
        """Holds the very call that is timed to the op's spec."""

        def once(*args: object, **kwargs: object) -> tuple[Call, object]:
            call = self._bound(name, peer, *args, **kwargs)
            returned = call()
            if name not in self.builds:
                self.timer.wait_for_peers()
            return call, returned

        self.timer.device.take_counters()
        attempt = self._copies[0].attempt(once, NAN_POISON)
        if attempt.error:
            return _failed(attempt.error)
        if faults := attempt.findings + attempt.damage * (name in self.builds):
            return Entry(Status.FAULT.value, faults[0])
        (counters, _), (call, returned) = self.timer.device.take_counters(), attempt.returned
        try:
            names = self._spec.returns_of(self._arguments)
            results = attempt.outputs | fetched(names, returned, self._fetch)
            anew = call.outputs(returned) if isinstance(call, Returning) else {}
            for key, tensor in anew.items():
                results[key] = Operand(*self._fetch(tensor.reshape(self._arguments[key].shape)))
        except Exception as error:
            return _failed(error)
        verdict = self._judged(results)
        return Entry(verdict.status.value, verdict.detail, counters=counters)

    def _fetch(self, array: Any) -> tuple[DType, Array]:
        if not hasattr(array, "is_cuda"):
            return self.timer.device.fetch(array)
        from kernelproof.impls.foreign.tensors import Tensors

        return Tensors(array.device).fetch(array)

    def _judged(self, results: Results) -> Verdict:
        """Only the tiles whose bits differ from the first one's are judged separately."""
        case, tiles = self.workload.case, self.workload.tiles
        if any(len(result.bits) % tiles for result in results.values()):
            return Verdict(Status.BAD_SHAPE, "an output does not have a part for each token")
        parts = {name: np.split(result.bits, tiles) for name, result in results.items()}
        for at in range(tiles):
            if at and all(np.array_equal(part[at], part[0]) for part in parts.values()):
                continue
            given = {name: replace(results[name], bits=part[at]) for name, part in parts.items()}
            try:
                with np.errstate(all="ignore"):
                    verdict = judged(self._spec, case, self._tile, given, slack=1)
            except DecidedError as decided:
                verdict = decided.verdict
            if verdict.status is not Status.GREEN:
                return Verdict(verdict.status, f"in tile {at}, " * bool(at) + verdict.detail)
        return Verdict(Status.GREEN)

    def _result(self, threads: int, entries: dict[str, Entry]) -> Result:
        workload = self.workload
        return Result(
            *(workload.case.name, workload.shape, threads, workload.work * workload.tiles),
            *(workload.limit, Goal(), entries, workload.cold),
        )
