"""A worker process: opens a subject on one device, then answers each case with its row."""

import contextlib
import functools
import os
from multiprocessing.connection import Connection
from pathlib import Path

from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.program_subject import ProgramSubject
from kernelproof.specs import all_specs
from kernelproof.verify.program_trial import answer_with_program
from kernelproof.verify.rows import Site, answer


def serve(pipe: int, scratch: Path) -> None:
    parent = Connection(pipe)
    os.register_at_fork(after_in_child=parent.close)  # or a kernel's fork would answer too
    with contextlib.suppress(EOFError):
        try:
            _answer_cases(parent, scratch)
        except KernelproofError as error:  # it ends the run, and is no case's verdict
            parent.send(error)


def _answer_cases(parent: Connection, scratch: Path) -> None:
    subject, device, options = parent.recv()

    @functools.cache
    def opened(part: Subject) -> tuple[Impl, Site]:
        impl = part.open(device)
        return impl, Site(impl.device.name, impl.ran_on, {"device_id": device, **impl.extra})

    _, site = opened(subject)
    all_specs()  # now, so that the imports do not count against the first case's time
    parent.send(site)
    while case := parent.recv():
        part = subject.part_for(case)
        impl, site = opened(part)
        if isinstance(part, ProgramSubject):
            parent.send(answer_with_program(case, part, device, site, options, scratch))
        else:
            parent.send(answer(case, impl, part, site, options))
