"""What a Ray actor does on its node: the same as a local station, on the files that it was sent."""

import functools
import socket
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Batch, Trace, batches_of, changed_traces, with_batches
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.memory import default_budget
from kernelproof.verify.workers.shipment import Packed, Shipment
from kernelproof.verify.workers.station import LocalStation, Place

_SENT = "<sent>"  # in a trace, the folder of the files that were sent, which is new in each run


@dataclass(frozen=True)
class Offer:
    place: Place
    subjects: list[Subject]


class Node:
    """Errors are returned, since Ray would wrap one that was raised in a traceback."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelproof-")
        self._station: LocalStation | None = None
        self._busy = threading.Lock()
        self._portable = functools.lru_cache(maxsize=4096)(self._as_sent)

    def open(
        self,
        shipment: Shipment,
        packed: Packed,
        find: Callable[[Shipment], list[Subject]],
        resource: str,
    ) -> Offer | KernelproofError:
        import ray

        context = ray.get_runtime_context()
        host = f"{socket.gethostname()}/{context.get_node_id()[:6]}"
        [self._unit, *_] = context.get_accelerator_ids().get(resource) or [""]
        place = Place(f"{resource} {self._unit}".strip() + f" of {host}", host, default_budget())
        try:
            self._shipment = shipment.unpack(packed, Path(self._folder.name))
            self._offer = Offer(place, find(self._shipment))
        except KernelproofError as error:
            self.close()
            return type(error)(f"{place.device}: {error}")
        return self._offer

    def run(
        self, case: Case, name: str, options: Options, keep_failed_in: Path | None
    ) -> Row | KernelproofError:
        if case.spec_file:
            case = replace(case, spec_file=str(self._shipment.here(Path(case.spec_file))))
        with self._busy:
            try:
                row = self._station_for(name, options, keep_failed_in).run(case)
            except KernelproofError as error:
                return error
        row.replay = self._shipment.as_at_home(row.replay)
        row.extra["host"] = self._offer.place.host
        if self._unit.isdigit():
            row.extra["device_id"] = int(self._unit)
        return with_batches(row, map(self._portable, batches_of(row)))

    def changed_traces(self, name: str, traces: list[Trace]) -> set[Trace]:
        here = {_moved(trace, _SENT, self._folder.name): trace for trace in traces}
        return {here[trace] for trace in changed_traces(self._subject(name), here)}

    def _as_sent(self, batch: Batch) -> Batch:
        return Batch.of(_moved(trace, self._folder.name, _SENT) for trace in batch.traces)

    def _subject(self, name: str) -> Subject:
        return next(each for each in self._offer.subjects if each.name == name)

    def close(self) -> None:
        while not self._busy.acquire(timeout=0.05):
            if self._station:
                self._station.interrupt()
        if self._station:
            self._station.close()
        self._folder.cleanup()
        self._busy.release()

    def _station_for(self, name: str, options: Options, keep: Path | None) -> LocalStation:
        if self._station and self._station.subject.name != name:
            self._station.close()
            self._station = None
        if self._station is None:
            subject = self._subject(name)
            # Ray shows an actor only its own device, as number 0, unless it was told not to.
            own = [device for device in subject.devices if str(device) == self._unit]
            device = (own or subject.devices)[0]
            self._station = LocalStation(subject, device, options, self._offer.place, keep)
        return self._station


def _moved(trace: Trace, old: str, new: str) -> Trace:
    return Trace(*(part.replace(old, new) for part in trace))
