"""Decides which case each device runs next, and when a row is final. It runs nothing itself.

With several devices, a failure is held until another device has tried the case. If its own device
fails three cases in a row that pass elsewhere, that device is retired and the passes count. In
every other event the failure stands, so a kernel that fails now and then never passes by a retry.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.workers.worker import Worker

STRIKES = 3


@dataclass(eq=False)
class Job:
    case: Case
    memory: int
    failures: dict[str, Row] = field(default_factory=dict)  # by device
    passing: Row | None = None
    passed_on: str = ""
    is_probe: bool = False  # repeats a case that has passed, to try a device. It gives no row


@dataclass(eq=False)
class _Device:
    worker: Worker  # any one of its own
    streak: list[Job] = field(default_factory=list)  # what it has failed since it last passed
    last_passed: bool = False


class Queue:
    def __init__(self, jobs: Sequence[Job], workers: Sequence[Worker]) -> None:
        """`jobs` are handed out in their order, as far as memory allows."""
        self.finished: list[Row] = []
        self.notices: list[str] = []
        self._fresh = list(jobs)
        self._held: list[Job] = []
        self._running: dict[Job, Worker] = {}
        self._devices = {worker.device: _Device(worker) for worker in workers}
        self._worker_counts = Counter(worker.device for worker in workers)
        self._smallest_pass: Job | None = None

    def has_use_for(self, worker: Worker) -> bool:
        return worker.device in self._devices and bool(self._fresh or self._held or self._running)

    def take(self, worker: Worker) -> Job | None:
        """None if the worker must wait."""
        job = self._next_for(self._devices[worker.device])
        if job:
            self._running[job] = worker
            if not (job.failures or job.is_probe):
                self._fresh.remove(job)
        return job

    def finish(self, job: Job, row: Row) -> None:
        worker = self._running.pop(job)
        device = self._devices.get(worker.device) or _Device(worker)
        if row.failed and row.status is not Status.REJECTED:
            if worker.device not in self._devices:  # another of its workers has had it retired
                row.extra["device_retired"] = True
            self._record_failure(job, row, device)
        elif row.status is Status.GREEN or job.is_probe:
            self._record_pass(job, row, device)
        else:
            self._close(job, row)
        self._settle()

    def lose(self, job: Job) -> None:
        """Its worker has gone, and the job goes back."""
        name = self._running.pop(job).device
        if not (job.failures or job.is_probe):
            self._fresh.insert(0, job)
        self._worker_counts[name] -= 1
        if not self._worker_counts[name] and name in self._devices:
            self._remove(name)  # a host that is going down may first fail a case
        self._settle()

    def _next_for(self, device: _Device) -> Job | None:
        worker = device.worker
        used = sum(job.memory for job, where in self._running.items() if where.host == worker.host)
        fitting = (j for j in self._suited(device) if not used or used + j.memory <= worker.memory)
        return next(fitting, None)

    def _suited(self, device: _Device) -> Iterator[Job]:
        if len(device.streak) >= STRIKES:
            return
        waiting = [job for job in self._held if not job.passing and job not in self._running]
        second_opinions = [job for job in waiting if device.worker.device not in job.failures]
        if not device.streak:
            yield from second_opinions
        yield from self._fresh
        if device.streak and not self._fresh:
            yield from second_opinions
            if (known := self._smallest_pass) and all(job.passing for job in device.streak):
                yield Job(known.case, known.memory, {}, known.passing, known.passed_on, True)

    def _record_pass(self, job: Job, row: Row, device: _Device) -> None:
        device.streak, device.last_passed = [], True
        if job.is_probe:
            return
        job.passing, job.passed_on = row, device.worker.device
        if not self._smallest_pass or job.memory < self._smallest_pass.memory:
            self._smallest_pass = job
        if not job.failures:
            self.finished.append(row)

    def _record_failure(self, job: Job, row: Row, device: _Device) -> None:
        is_confirmed = bool(job.failures) and device.last_passed
        if not (job.failures or job.is_probe):
            self._held.append(job)
        job.failures[device.worker.device] = row
        if is_confirmed:
            self._close(job)
        else:
            device.streak.append(job)
            device.last_passed = False

    def _settle(self) -> None:
        for name, device in list(self._devices.items()):
            strikes = [job for job in device.streak if job.passing]
            if len(strikes) >= STRIKES and len(self._devices) > 1:
                self._retire(name, strikes[-1].failures[name])

        for job in [job for job in self._held if job not in self._running]:
            if job.passing:
                is_open = any(job in device.streak for device in self._devices.values())
            else:
                is_open = bool(self._devices.keys() - job.failures.keys())
            if not is_open:
                self._close(job)

        # If every device waits for another's opinion, the fault is not one device's.
        if not self._running and not any(map(self._next_for, self._devices.values())):
            for job in list(self._held):
                self._close(job)
            for device in self._devices.values():
                device.streak = []

    def _remove(self, name: str) -> None:
        for job in self._devices.pop(name).streak:
            job.failures[name].extra["device_retired"] = True

    def _retire(self, name: str, last: Row) -> None:
        self._remove(name)
        self.notices.append(
            f"{name} is retired: it failed {STRIKES} times in a row on cases that pass elsewhere, "
            f"last with {last.status}: {last.detail}"
        )

    def _close(self, job: Job, answer: Row | None = None) -> None:
        """Gives the job its one row: a failure, unless only retired devices had any."""
        if job in self._held:
            self._held.remove(job)
        for device in self._devices.values():
            device.streak = [other for other in device.streak if other is not job]
        failures = list(job.failures.values())
        standing = [row for row in failures if "device_retired" not in row.extra]
        row = next(filter(None, (*standing, job.passing, *failures, answer)))
        if row is job.passing:
            row.extra["moved_from"] = list(job.failures)
        elif job.passing:
            failed_on = next(name for name, failure in job.failures.items() if failure is row)
            row.detail += f" (on {failed_on}; it passed on {job.passed_on})"
        self.finished.append(row)
