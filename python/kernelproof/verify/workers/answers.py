"""A worker's side of its talk with the run: a site, and then a row for each case."""

import functools
from multiprocessing.connection import Connection
from pathlib import Path

from kernelproof.catalog import all_specs
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.code_object import CodeObject
from kernelproof.impls.program_subject import ProgramSubject
from kernelproof.impls.staged import StagedModules
from kernelproof.sim.log import sign_off
from kernelproof.verify.reuse.tracer import Tracer
from kernelproof.verify.reuse.traces import subject_traces, with_batches
from kernelproof.verify.trial.program_trial import answer_with_program
from kernelproof.verify.trial.rows import Site, answer


def answer_cases(parent: Connection, scratch: Path, tracer: Tracer) -> None:
    subject, device, options = parent.recv()
    _introduce(subject, tracer)

    @functools.cache
    def opened(part: Subject) -> tuple[Impl, Site]:
        if isinstance(part, CodeObject):
            tracer.note_file(part.path)
        impl = part.open(device)
        return impl, Site(impl.device.name, impl.ran_on, {"device_id": device, **impl.extra})

    def send(message: object) -> None:
        sign_off()  # the run may kill a worker that is at rest
        parent.send(message)

    _, site = opened(subject)
    all_specs()  # now, so that the imports do not count against the first case's time
    send(site)
    while case := parent.recv():
        part = subject.part_for(case)
        impl, site = opened(part)
        if isinstance(part, ProgramSubject):
            row = answer_with_program(case, part, device, site, options, scratch)
        else:
            impl.device.begin_case()
            row = answer(case, impl, part, site, options)
            row.device, row.ran_on = impl.device.name, impl.ran_on
        send(with_batches(row, tracer.new_batches()))


def _introduce(subject: Subject, tracer: Tracer) -> None:
    for trace in subject_traces(subject, tracer.environment):
        tracer.add(trace)
    for each in filter(None, (subject, subject.compares_with)):
        if each.keeps_outputs_in:
            tracer.ignore_folder(each.keeps_outputs_in)
    if isinstance(subject, StagedModules):
        # Each stands alone, and a row is keyed to its own. So one may change without the others.
        for name in ("manifest.json", *subject.target.manifest.ops.values()):
            tracer.ignore(subject.target.path / name)
