"""A worker process: opens a subject on one device, then answers each case with its row."""

import contextlib
import ctypes
import os
from multiprocessing.connection import Connection
from pathlib import Path

from kernelproof.errors import KernelproofError
from kernelproof.files import distrust_stale_bytecode
from kernelproof.verify.reuse.tracer import Tracer

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """Else each of a reference's temporaries is mapped afresh, which takes as long as using it."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def serve(pipe: int, scratch: Path) -> None:
    parent = Connection(pipe)
    os.register_at_fork(after_in_child=parent.close)  # or a kernel's fork would answer too
    _keep_freed_memory()
    distrust_stale_bytecode()
    tracer = Tracer()
    tracer.start()
    from kernelproof.verify.workers.answers import answer_cases  # only now, so that it is traced

    with contextlib.suppress(EOFError):
        try:
            answer_cases(parent, scratch, tracer)
        except KernelproofError as error:  # it ends the run, and is no case's verdict
            parent.send(error)
