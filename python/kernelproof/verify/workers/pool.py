"""Runs a subject's cases on its workers, all fed from one queue."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path

from kernelproof.errors import DeviceError
from kernelproof.impls.base import Subject
from kernelproof.impls.program import Program
from kernelproof.report.text import warn
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import NOT_OPENED, Options, conclude
from kernelproof.verify.trial.verdict import Verdict
from kernelproof.verify.workers.queue import Job, Queue
from kernelproof.verify.workers.sharing import default_budget, largest_first, memory_of
from kernelproof.verify.workers.worker import HostLostError, LocalWorker, Worker

# After so many cases in a row that took their process down, an op of someone else's is given up.
_MOST_LOSSES = {Status.LAUNCH_FAIL: (8, "crashed"), Status.TIMEOUT: (3, "hung")}


def local_workers(
    subject: Subject, options: Options, memory: int, keep_failed_in: Path | None
) -> list[Worker]:
    return [
        LocalWorker(subject, device, options, keep_failed_in, memory or default_budget())
        for device in subject.devices * subject.workers_per_device
    ]


def run_on(
    workers: Sequence[Worker], subject: Subject, cases: Sequence[Case], options: Options
) -> Generator[Row, None, None]:
    """One row for each case, as they finish."""
    pool = _Pool(workers[: len(cases)], subject, cases, options)
    try:
        pool.start()
        for left in range(len(cases), 0, -1):
            row = pool.next_row(f"{left} of {len(cases)} cases")
            pool.is_complete = left == 1
            yield row
    finally:
        pool.stop()


class _Pool:
    """A thread for each worker. They use the queue only while they hold `changed`."""

    def __init__(
        self, workers: Sequence[Worker], subject: Subject, cases: Sequence[Case], options: Options
    ) -> None:
        jobs = [Job(case, memory_of(case)) for case in largest_first(cases)]
        self.queue = Queue(jobs, workers)
        self.workers, self.subject, self.options = workers, subject, options
        self.losses: dict[str, Counter[Status]] = defaultdict(Counter)  # by op
        self.given_up: dict[str, str] = {}  # why, by op
        self.changed = threading.Condition()
        self.threads: dict[threading.Thread, Worker] = {}
        self.serving = len(workers)
        self.error: BaseException | None = None
        self.is_stopping = self.is_complete = False

    def start(self) -> None:
        with self.changed:  # so that every worker gets a case before any gets a second
            for worker in self.workers:
                first = self.queue.take(worker)
                thread = threading.Thread(target=self._serve, args=(worker, first), daemon=True)
                self.threads[thread] = worker
                thread.start()

    def next_row(self, what_is_left: str) -> Row:
        with self.changed:
            self.changed.wait_for(lambda: self.queue.finished or self.error or not self.serving)
            while self.queue.notices:
                warn(self.queue.notices.pop(0))
            if not self.queue.finished:
                raise self.error or DeviceError(f"every device is lost, with {what_is_left} left")
            return self._counted(self.queue.finished.pop(0))

    def _counted(self, row: Row) -> Row:
        # A sweep of a program is there to find out which shapes hang.
        may_give_up = not self.subject.is_ours and not isinstance(self.subject, Program)
        losses = self.losses[row.family]
        if may_give_up and "worker_lost" in row.extra:
            losses[row.status] += 1
            limit, what = _MOST_LOSSES[row.status]
            if losses[row.status] >= limit:
                self.given_up[row.family] = f"not run: {limit} cases in a row {what} before it"
        else:
            losses.clear()
        return row

    def stop(self) -> None:
        with self.changed:
            self.is_stopping = True
            self.changed.notify_all()
        try:
            # With no case running, the workers end in good order. Ctrl-C in a join would make
            # Python take that thread for ended.
            while self.is_complete and any(thread.is_alive() for thread in self.threads):
                time.sleep(0.005)
        finally:
            while running := [thread for thread in self.threads if thread.is_alive()]:
                for thread in running:
                    self.threads[thread].interrupt()
                running[0].join(0.05)

    def _serve(self, worker: Worker, first: Job | None) -> None:
        try:
            job = first or self._next_job(worker)
            while job and self._run(worker, job):
                job = self._next_job(worker)
        except BaseException as error:
            self.error = self.error or error
        finally:
            with self.changed:
                self.serving -= 1
                self.changed.notify_all()
            worker.close()

    def _next_job(self, worker: Worker) -> Job | None:
        with self.changed:
            while not self.is_stopping and not self.error and self.queue.has_use_for(worker):
                if job := self.queue.take(worker):
                    return job
                self.changed.wait()
        return None

    def _run(self, worker: Worker, job: Job) -> bool:
        """False if the worker is lost."""
        try:
            if reason := self.given_up.get(job.case.op):
                skipped = Verdict(Status.SKIPPED, reason)
                row = conclude(job.case, skipped, self.subject, NOT_OPENED, self.options)
            else:
                row = worker.run(job.case)
        except HostLostError as lost:
            with self.changed:
                self.queue.notices.append(f"{worker.device} is lost: {lost}")
                self.queue.lose(job)
            return False
        with self.changed:
            self.queue.finish(job, row)
            self.changed.notify_all()
        return True
