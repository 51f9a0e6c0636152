"""Runs a subject's cases on its stations, all fed from one queue."""

import sys
import threading
import time
from collections.abc import Generator, Sequence
from pathlib import Path

from kernelproof.errors import DeviceError
from kernelproof.impls.base import Subject
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.fuse import Fuse
from kernelproof.verify.workers.memory import default_budget, largest_first, memory_of
from kernelproof.verify.workers.queue import Job, Queue
from kernelproof.verify.workers.station import LocalStation, Place, Station, StationLostError

Rows = Generator[Row, None, None]


def local_stations(
    subject: Subject, options: Options, memory: int = 0, keep_failed_in: Path | None = None
) -> list[Station]:
    stations: list[Station] = []
    for device in subject.devices * subject.workers_per_device:
        place = Place(f"{subject.backend} device {device}", "", memory or default_budget())
        stations.append(LocalStation(subject, device, options, place, keep_failed_in))
    return stations


def run_cases(subject: Subject, cases: Sequence[Case], options: Options) -> Rows:
    """One row for each case, as they finish. A crash or a hang is that case's status."""
    return run_on(local_stations(subject, options), subject, cases, options)


def run_on(
    stations: Sequence[Station], subject: Subject, cases: Sequence[Case], options: Options
) -> Rows:
    pool = _Pool(stations[: len(cases)], cases, Fuse(subject, options))
    try:
        pool.start()
        for left in range(len(cases), 0, -1):
            row = pool.next_row(f"{left} of {len(cases)} cases")
            pool.is_complete = left == 1
            yield row
    finally:
        pool.stop()


class _Pool:
    """A thread for each station. They use the queue only while they hold `changed`."""

    def __init__(self, stations: Sequence[Station], cases: Sequence[Case], fuse: Fuse) -> None:
        jobs = [Job(case, memory_of(case)) for case in largest_first(cases)]
        self.queue = Queue(jobs, [station.place for station in stations])
        self.stations, self.fuse = stations, fuse
        self.changed = threading.Condition()
        self.threads: dict[threading.Thread, Station] = {}
        self.serving = len(stations)
        self.error: BaseException | None = None
        self.is_stopping = self.is_complete = False

    def start(self) -> None:
        with self.changed:  # so that every station gets a case before any gets a second
            for station in self.stations:
                first = self.queue.take(station.place)
                thread = threading.Thread(target=self._serve, args=(station, first), daemon=True)
                self.threads[thread] = station
                thread.start()

    def next_row(self, what_is_left: str) -> Row:
        with self.changed:
            self.changed.wait_for(lambda: self.queue.finished or self.error or not self.serving)
            while self.queue.notices:
                notice = self.queue.notices.pop(0)
                print("".join(filter(str.isprintable, notice)), file=sys.stderr, flush=True)
            if not self.queue.finished:
                raise self.error or DeviceError(f"every device is lost, with {what_is_left} left")
            return self.fuse.note(self.queue.finished.pop(0))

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

    def _serve(self, station: Station, first: Job | None) -> None:
        try:
            job = first or self._next_job(station.place)
            while job and self._run(station, job):
                job = self._next_job(station.place)
        except BaseException as error:
            self.error = self.error or error
        finally:
            with self.changed:
                self.serving -= 1
                self.changed.notify_all()
            station.close()

    def _next_job(self, place: Place) -> Job | None:
        with self.changed:
            while not self.is_stopping and not self.error and self.queue.has_use_for(place):
                if job := self.queue.take(place):
                    return job
                self.changed.wait()
        return None

    def _run(self, station: Station, job: Job) -> bool:
        """False if the station is lost."""
        try:
            row = self.fuse.row_instead_of(job.case) or station.run(job.case)
        except StationLostError as lost:
            with self.changed:
                self.queue.notices.append(f"{station.place.device} is lost: {lost}")
                self.queue.lose(job)
            return False
        with self.changed:
            self.queue.finish(job, row)
            self.changed.notify_all()
        return True
