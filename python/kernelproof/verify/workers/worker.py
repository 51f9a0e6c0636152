"""A worker, the kind that runs on this host, and its process."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Protocol

from kernelproof.errors import KernelproofError, UsageError, trying_to
from kernelproof.impls.base import Subject
from kernelproof.impls.output import Output, how_it_ended
from kernelproof.impls.program import MAKE_ROOM
from kernelproof.row import NoAnswerError, Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Batch, batches_of, with_batches
from kernelproof.verify.trial.rows import NOT_OPENED, Options, conclude
from kernelproof.verify.trial.verdict import Verdict
from kernelproof.verify.workers.keeper import SECONDS_TO_DIE

_LEAST_SECONDS_TO_OPEN = 30  # a short --timeout is meant for the cases, not for importing torch
_POLL_SECONDS = 0.2
# A profiler or a sanitizer may take long over ours. Others' code may keep a thread that never ends.
_SECONDS_TO_LEAVE, _SECONDS_FOR_OTHERS_TO_LEAVE = 30, 2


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
        self._process: _Process | None = None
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
            row = self._process.run(case, self.options.timeout)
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
            self._process = _Process(self.subject)
            opening, seconds = (self.subject, self.index, self.options), self.options.timeout
            try:
                self._impl = self._process.ask(opening, max(seconds, _LEAST_SECONDS_TO_OPEN))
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


class _Process:
    """A handle on one. After a NoAnswerError it is gone, and so are its children."""

    def __init__(self, subject: Subject) -> None:
        with trying_to("make a temporary folder", MAKE_ROOM):
            # A case that needs files makes a fresh folder in this one.
            self._scratch = Path(tempfile.mkdtemp(prefix="kernelproof-"))
        self._batches: list[Batch] = []
        self._leaving = _SECONDS_TO_LEAVE if subject.is_ours else _SECONDS_FOR_OTHERS_TO_LEAVE
        self._is_idle = False
        self._pipe, theirs = Pipe()
        start = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__package__}.keeper as k; k.main()"
        )
        arguments = (theirs.fileno(), os.getpid(), self._scratch)
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-c", start, *map(str, arguments)],
                # Workers already fill the cores, so the references' matmuls get one each.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **subject.environment},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # Ctrl-C is for the run, which then ends its workers
            )
        assert self._keeper.stdout is not None
        self._printed = self._keeper.stdout

    def run(self, case: Case, seconds: float) -> Row:
        row: Row = self.ask(case, seconds)
        self._batches += batches_of(row)  # what an earlier case loaded may have served this one
        return with_batches(row, self._batches)

    def keep_files(self, case_name: str, parent: Path) -> Path | None:
        """Moves the last case's folder, if it made one, to a new folder in `parent`."""
        files = [*self._scratch.glob("*/*"), *self._scratch.glob("run.sh")]
        if not files:
            return None
        try:
            parent.mkdir(parents=True, exist_ok=True)
            prefix = re.sub(r"[^\w.]+", "-", case_name)[:150] + "-"
            kept = Path(tempfile.mkdtemp(prefix=prefix, dir=parent.absolute()))
            for file in files:
                shutil.move(file, kept)
        except OSError as error:
            raise UsageError(f"cannot keep a failing case in {parent}: {error}") from error
        return kept

    def clear_files(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            for entry in self._scratch.iterdir():
                shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()

    def kill(self) -> None:
        """Safe from any thread."""
        self._keeper.terminate()

    def close(self) -> None:
        """An idle worker leaves by itself, so that the tools in it can finish their reports."""
        self._pipe.close()
        try:
            if self._is_idle:
                self._see_off()
        finally:
            self._end()
            self._printed.close()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _see_off(self) -> None:
        deadline, printed = time.monotonic() + self._leaving, self._printed.fileno()
        while time.monotonic() < deadline and self._keeper.poll() is None:
            if wait([printed], _POLL_SECONDS) and not Output().read_from(printed):
                break  # the keeper holds this pipe to its end

    def _end(self) -> int:
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(2 * SECONDS_TO_DIE)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._keeper.pid, signal.SIGKILL)  # in case the keeper itself was killed
        return self._keeper.wait()

    def ask(self, message: object, seconds: float) -> Any:
        deadline, output = time.monotonic() + seconds, Output()
        self._is_idle = False
        with contextlib.suppress(OSError):
            self._pipe.send(message)

        # Both pipes close once the keeper has ended all that the worker started.
        pipes: list[Any] = [self._pipe, self._printed]
        while pipes:
            ready: list[Any] = wait(pipes, _POLL_SECONDS)
            if self._printed in ready and not output.read_from(self._printed.fileno()):
                pipes.remove(self._printed)
            if self._pipe in ready:
                try:
                    answer = self._pipe.recv()
                except (EOFError, OSError):
                    pipes.remove(self._pipe)
                    continue
                self._is_idle = True
                if isinstance(answer, KernelproofError):
                    raise answer
                return answer
            if not ready and self._keeper.poll() is not None:
                break
            if time.monotonic() > deadline:
                self._end()
                raise NoAnswerError(Status.TIMEOUT, f"no answer in {seconds:g} s")
        detail = f"the process {how_it_ended(self._end())} before it answered{output.last_words}"
        raise NoAnswerError(Status.LAUNCH_FAIL, detail)
