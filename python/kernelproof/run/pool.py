"""Runs a subject's cases on its workers, all fed from one queue."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.run.process import Worker, WorkerLostError
from kernelproof.specs.case import Case
from kernelproof.verify.rows import Options, Site, make_row
from kernelproof.verify.trial import Verdict

# After these, the worker's memory or its device's context cannot be trusted.
_TAINTING = (Status.FAULT, Status.LAUNCH_FAIL, Status.TIMEOUT)


def run_cases(subject: Subject, cases: Sequence[Case], options: Options) -> Iterator[Row]:
    """One row for each case, as they finish. A crash or a hang is that case's status."""
    waiting = deque(cases)
    finished: queue.SimpleQueue[Row | BaseException] = queue.SimpleQueue()
    devices = (subject.devices * subject.workers_per_device)[: len(cases)]
    lanes = [_Lane(subject, device, options, waiting, finished) for device in devices]
    try:
        for lane in lanes:
            lane.start()
        for _ in cases:
            outcome = finished.get()
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome
    finally:
        waiting.clear()
        for lane in lanes:
            lane.stop()


class _Lane(threading.Thread):
    """Keeps one worker busy, and replaces it when it is lost."""

    def __init__(
        self,
        subject: Subject,
        device: int,
        options: Options,
        waiting: deque[Case],
        finished: "queue.SimpleQueue[Row | BaseException]",
    ) -> None:
        super().__init__(daemon=True)
        self.subject, self.device, self.options = subject, device, options
        self.waiting, self.finished = waiting, finished
        self.worker: Worker | None = None
        self.site = Site()
        self.cannot_open: Verdict | None = None

    def run(self) -> None:
        try:
            while case := self._next_case():
                row = self._row_of(case)
                if row.status in _TAINTING and not self.subject.contains_failures:
                    self._dismiss()
                self.finished.put(row)
        except BaseException as error:
            self.finished.put(error)
        finally:
            self._dismiss()

    def stop(self) -> None:
        while self.is_alive():
            if worker := self.worker:
                worker.kill()
            self.join(0.05)

    def _next_case(self) -> Case | None:
        with contextlib.suppress(IndexError):
            return self.waiting.popleft()
        return None

    def _row_of(self, case: Case) -> Row:
        if self.worker is None and self.cannot_open is None:
            self.worker = Worker(self.subject, self.device, self.options)
            try:
                self.site = self.worker.open()
            except WorkerLostError as lost:
                self.cannot_open = Verdict(lost.status, f"it could not be loaded: {lost}")
        verdict = self.cannot_open
        if verdict is None:
            assert self.worker is not None
            try:
                return self.worker.run(case)
            except WorkerLostError as lost:
                verdict = Verdict(lost.status, str(lost))
        self._dismiss()
        return make_row(case, verdict, self.subject, self.site, self.options)

    def _dismiss(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.close()
