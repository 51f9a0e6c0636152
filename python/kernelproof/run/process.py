"""The parent's handle on one worker process."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pipe
from typing import Any

from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.rows import Options, Site

_LEAST_SECONDS_TO_OPEN = 120  # a short --timeout is meant for the cases, not for importing torch
_POLL_SECONDS = 0.2
_LOG_TAIL_BYTES = 4096


class WorkerLostError(Exception):
    """The process crashed, left or hung. It is gone, and so are its children."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class Worker:
    def __init__(self, subject: Subject, device: int, options: Options) -> None:
        self._opening = (subject, device, options)
        self._timeout = options.timeout
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (closed with the worker)
        self._pipe, theirs = Pipe()
        start = (
            f"import sys; sys.path[:] = {sys.path!r}; import {__package__}.worker as w; w.main()"
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", start, str(theirs.fileno())],
                # Workers already fill the cores, so the references' matmuls get one each.
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **subject.worker_environment()},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its children can be killed with it
            )

    def open(self) -> Site:
        answer = self._ask(self._opening, max(self._timeout, _LEAST_SECONDS_TO_OPEN))
        if isinstance(answer, KernelproofError):
            raise answer
        site: Site = answer
        return site

    def run(self, case: Case) -> Row:
        self._log.truncate(0)
        row: Row = self._ask(case, self._timeout)
        return row

    def kill(self) -> None:
        """Safe from any thread."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._pipe.close()
        self._log.close()

    def _ask(self, message: object, seconds: float) -> Any:
        deadline = time.monotonic() + seconds
        with contextlib.suppress(EOFError, OSError):
            self._pipe.send(message)
            # A child of the worker may hold the pipe open, so its closing is not the only sign.
            while not self._pipe.poll(_POLL_SECONDS) and self._process.poll() is None:
                if time.monotonic() > deadline:
                    self.kill()
                    raise WorkerLostError(Status.TIMEOUT, f"no answer in {seconds:g} s")
            if self._pipe.poll():
                return self._pipe.recv()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)  # it may still be writing its last words
        self.kill()
        raise WorkerLostError(Status.LAUNCH_FAIL, self._cause_of_death())

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        said = self._log.read().decode(errors="replace").strip()
        last_words = f": {said.splitlines()[-1].strip()}" if said else ""
        if status < 0:
            return f"the process was killed ({signal.strsignal(-status)}){last_words}"
        return f"the process exited with status {status} before it answered{last_words}"
