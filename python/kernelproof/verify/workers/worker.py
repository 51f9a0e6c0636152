"""A worker, and the kind that runs on this host."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from kernelproof.impls.base import Subject
from kernelproof.row import NoAnswerError, Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import NOT_OPENED, Options, conclude
from kernelproof.verify.trial.verdict import Verdict
from kernelproof.verify.workers.process import Process


class HostLostError(Exception):
    """A worker's host has gone. That says nothing about the case that it was running."""


class Worker(Protocol):
    device: str  # in words, and unique in a run. Several workers may share one
    host: str
    memory: int  # the bytes that all the cases on that host may take together

    def run(self, case: Case) -> Row:
        """A crash or a hang is the row's status."""

    def interrupt(self) -> None:
        """Makes a `run` or a `close` in another thread end soon."""

    def close(self) -> None: ...


@dataclass
class LocalWorker:
    subject: Subject
    index: int  # of its device
    options: Options
    keep_failed_in: Path | None = None
    memory: int = 0

    def __post_init__(self) -> None:
        self.device, self.host = f"{self.subject.backend} device {self.index}", ""
        self.losses = 0  # of its process
        self.cannot_open: Verdict | None = None
        self._process: Process | None = None
        self._impl = replace(NOT_OPENED, extra={"device_id": self.index})

    def run(self, case: Case) -> Row:
        row = self.answer(case)
        if self.index != 0:
            row.replay += f" --devices {self.index}"
        return row

    def answer(self, case: Case) -> Row:
        if cannot_open := self._open():
            return conclude(case, cannot_open, self.subject, self._impl, self.options)
        assert self._process is not None
        try:
            row = self._process.run(case)
            is_sound = self._leaves_process_sound(row)
        except NoAnswerError as lost:
            verdict = Verdict(lost.status, str(lost), extra={"worker_lost": True})
            row, is_sound = conclude(case, verdict, self.subject, self._impl, self.options), False

        parent = self.keep_failed_in
        if row.failed and parent and (kept := self._process.keep_files(case.name, parent)):
            row.extra["kept"] = str(kept)
        self._process.clear_files()
        if not is_sound:
            self.losses += 1
            self.close()
        return row

    def interrupt(self) -> None:
        self.keep_failed_in = None  # the case that is cut short has not failed
        if process := self._process:
            process.kill()

    def close(self) -> None:
        try:
            if self._process:
                self._process.close()  # `interrupt` can still reach it meanwhile
        finally:
            self._process = None

    def _open(self) -> Verdict | None:
        if self._process is None and self.cannot_open is None:
            self._process = Process(self.subject, self.index, self.options)
            try:
                self._impl = self._process.open()
            except NoAnswerError as lost:
                self.cannot_open = Verdict(lost.status, f"it could not be loaded: {lost}")
                self.close()
        return self.cannot_open

    def _leaves_process_sound(self, row: Row) -> bool:
        """After a stray write or a failed launch, memory or the device's context may be spoilt."""
        if "broke_the_device" in row.extra:
            return False
        spoiling = row.status in (Status.FAULT, Status.LAUNCH_FAIL)
        return self.subject.contains_failures or not spoiling
