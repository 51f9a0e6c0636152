"""The process between a run and its worker. It sees to it that nothing outlives either.

Orphans among the worker's descendants become its children, so it finds even those that left the
process group. It imports little, as the worker is forked from it.
"""

import contextlib
import ctypes
import gc
import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

from kernelproof.errors import KernelproofError

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}
_POLL_SECONDS = 0.2
SECONDS_TO_DIE = 10  # a process that is stuck in a driver cannot be killed
LAST_CALL = "KERNELPROOF_WORKERS_LAST_CALL"  # LIBRARY:FUNCTION, for a sanitizer's planted fault


def main() -> None:
    pipe, run, scratch = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, _SIGNALS)

    if (worker := os.fork()) == 0:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.set_inheritable(pipe, False)
        del sys.argv[1:]  # someone else's kernels may parse them
        _serve(pipe, scratch)
        return _wind_up()

    os.close(pipe)
    status = _wait(worker, run)
    _kill_descendants()
    if os.getppid() != run:
        shutil.rmtree(scratch, ignore_errors=True)
    return _end_as(status)


def _serve(pipe: int, scratch: Path) -> None:
    from multiprocessing.connection import Connection

    from kernelproof.files import distrust_stale_bytecode
    from kernelproof.prebuilt import host
    from kernelproof.verify.reuse.tracer import Tracer

    parent = Connection(pipe)
    os.register_at_fork(after_in_child=parent.close)  # or a kernel's fork would answer too
    host.keep_freed_memory()
    distrust_stale_bytecode()
    tracer = Tracer()
    tracer.start()
    from kernelproof.verify.workers.answers import answer_cases  # only now, so that it is traced

    with contextlib.suppress(EOFError):
        try:
            answer_cases(parent, scratch, tracer)
        except KernelproofError as error:  # it ends the run, and is no case's verdict
            parent.send(error)


def _wind_up() -> None:
    if named := os.environ.get(LAST_CALL):
        library, _, function = named.rpartition(":")
        ctypes.CDLL(library)[function]()
    gc.freeze()  # exit handlers still run, but not a collection through all of torch


def _wait(worker: int, run: int) -> int:
    """The worker's status. It counts as killed if the run asks for that, or has itself gone."""
    while os.getppid() == run:
        received = signal.sigtimedwait(_SIGNALS, _POLL_SECONDS)
        if received and received.si_signo == signal.SIGTERM:
            break
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                return os.waitstatus_to_exitcode(ended[1])
    return -signal.SIGKILL


def _kill_descendants() -> None:
    deadline = time.monotonic() + SECONDS_TO_DIE
    with contextlib.suppress(ChildProcessError):  # none is left
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for child in _children():
                    with contextlib.suppress(OSError):
                        os.kill(child, signal.SIGKILL)
                signal.sigtimedwait({signal.SIGCHLD}, _POLL_SECONDS)


def _children() -> list[int]:
    found = []
    for process in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208 (names suffice)
        with contextlib.suppress(OSError, IndexError):
            after_name = Path("/proc", process, "stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == os.getpid():
                found.append(int(process))
    return found


def _end_as(status: int) -> None:
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
