"""A worker's side of its talk with the run: where it runs, and then a row for each case."""

import functools
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from kernelproof.catalog import all_specs
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.code_object import CodeObject
from kernelproof.impls.program import Program
from kernelproof.impls.staged import StagedModules
from kernelproof.sim.witness import sign_off
from kernelproof.verify.lookup import spec_of
from kernelproof.verify.reuse.tracer import Tracer
from kernelproof.verify.reuse.traces import subject_traces, with_batches
from kernelproof.verify.trial.rows import answer, answer_with_program


def answer_cases(parent: Connection, scratch: Path, tracer: Tracer) -> None:
    subject, device, options = parent.recv()
    _introduce(subject, tracer)

    @functools.cache
    def opened(part: Subject) -> Impl:
        if isinstance(part, CodeObject):
            tracer.note_file(part.path)
        impl = part.open(device)
        return replace(impl, extra={"device_id": device, **impl.extra})

    def send(message: object) -> None:
        sign_off()  # the run may kill a worker that is at rest
        parent.send(message)

    impl = opened(subject)
    all_specs()  # now, so that the imports do not count against the first case's time
    send(Impl(Host(impl.device.name), impl.ran_on, {}, extra=impl.extra))
    while case := parent.recv():
        part = subject.part_for(case)
        if isinstance(part, Program):
            row = answer_with_program(case, part, opened(part), options, scratch)
        else:
            row = answer(spec_of(case), case, part, opened(part), options)
        send(with_batches(row, tracer.new_batches()))


def _introduce(subject: Subject, tracer: Tracer) -> None:
    for trace in subject_traces(subject, tracer.environment):
        tracer.add(trace)
    for each in filter(None, (subject, subject.compares_with)):
        if each.keeps_outputs_in:
            tracer.ignore_folder(each.keeps_outputs_in)
    if subject.scratch:
        tracer.ignore_folder(subject.scratch)
    if isinstance(subject, StagedModules):
        # Each stands alone, and a row is keyed to its own. So one may change without the others.
        for name in ("manifest.json", *subject.target.manifest.ops.values()):
            tracer.ignore(subject.target.path / name)
