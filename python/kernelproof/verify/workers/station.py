"""A place that runs one case at a time on one device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import Options, Site, make_row
from kernelproof.verify.trial.verdict import Verdict
from kernelproof.verify.workers.process import Worker, WorkerLostError


class StationLostError(Exception):
    """Its host has gone. That says nothing about the case that it was running."""


@dataclass(frozen=True)
class Place:
    device: str  # in words, and unique in a run. Several stations may share one
    host: str
    memory: int  # the bytes that all the cases on this host may take together


class Station(Protocol):
    place: Place

    def run(self, case: Case) -> Row:
        """A crash or a hang is the row's status."""

    def interrupt(self) -> None:
        """Makes a `run` or a `close` in another thread end soon."""

    def close(self) -> None: ...


@dataclass
class LocalStation:
    """Keeps a worker process, and replaces it when it is lost or cannot be trusted."""

    subject: Subject
    device: int
    options: Options
    place: Place
    keep_failed_in: Path | None = None

    def __post_init__(self) -> None:
        self._worker: Worker | None = None
        self._site = Site(extra={"device_id": self.device})
        self._cannot_open: Verdict | None = None

    def run(self, case: Case) -> Row:
        row = self._run(case)
        if self.device != 0:
            row.replay += f" --devices {self.device}"
        return row

    def _run(self, case: Case) -> Row:
        if cannot_open := self._open():
            return self._row(case, cannot_open)
        assert self._worker is not None
        try:
            row = self._worker.run(case)
            is_sound = self._leaves_worker_sound(row)
        except WorkerLostError as lost:
            row = self._row(case, Verdict(lost.status, str(lost), extra={"worker_lost": True}))
            is_sound = False

        scratch, parent = self._worker.scratch, self.keep_failed_in
        if row.failed and parent and (kept := scratch.keep(case.name, parent)):
            row.extra["kept"] = str(kept)
        scratch.clear()
        if not is_sound:
            self.close()
        return row

    def interrupt(self) -> None:
        self.keep_failed_in = None  # the case that is cut short has not failed
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        try:
            if self._worker:
                self._worker.close()  # `interrupt` can still reach it meanwhile
        finally:
            self._worker = None

    def _open(self) -> Verdict | None:
        if self._worker is None and self._cannot_open is None:
            self._worker = Worker(self.subject, self.device, self.options)
            try:
                self._site = self._worker.open()
            except WorkerLostError as lost:
                self._cannot_open = Verdict(lost.status, f"it could not be loaded: {lost}")
                self.close()
        return self._cannot_open

    def _leaves_worker_sound(self, row: Row) -> bool:
        """After a stray write or a failed launch, memory or the device's context may be spoilt."""
        if "broke_the_device" in row.extra:
            return False
        spoiling = row.status in (Status.FAULT, Status.LAUNCH_FAIL)
        return self.subject.contains_failures or not spoiling

    def _row(self, case: Case, verdict: Verdict) -> Row:
        return make_row(case, verdict, self.subject, self._site, self.options)
