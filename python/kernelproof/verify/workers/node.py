"""A Ray actor: a local worker on another host, and the files that it is sent."""

import functools
import os
import shlex
import socket
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernelproof.errors import KernelproofError, UsageError
from kernelproof.files import exists
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import foreign_subjects
from kernelproof.impls.staged import staged_subjects
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Batch, Trace, batches_of, changed_traces, with_batches
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.memory import default_budget
from kernelproof.verify.workers.worker import LocalWorker

_SENT = "<sent>"  # in a trace, the folder of the files that were sent, which is new in each run
_PREBUILT = Path("prebuilt")

Packed = dict[Path, tuple[int, bytes]]  # each file's mode and contents


@dataclass(frozen=True)
class Shipment:
    """The files that a choice means, with the way to name them on either side."""

    choice: Choice  # its paths are absolute
    places: Mapping[Path, Path]  # from a path at home to one within `root`
    root: Path = Path()

    @classmethod
    def of(cls, choice: Choice, targets: Sequence[Path], spec: Path | None) -> "Shipment":
        exe, hsaco, spec = (path and path.absolute() for path in (choice.exe, choice.hsaco, spec))
        impl = tuple(str(Path(word).absolute()) if exists(word) else word for word in choice.impl)
        places = {target: _PREBUILT / target.name for target in targets}
        for number, file in enumerate(filter(None, [exe, hsaco, *map(Path, impl), spec])):
            if exists(file):  # else it is a word such as `torch`, or the node will refuse it
                places.setdefault(file, Path(str(number), file.name))
        on = "auto" if impl else choice.place
        return cls(replace(choice, exe=exe, hsaco=hsaco, impl=impl, on=on), places)

    def subjects_here(self) -> list[Subject]:
        home, prebuilt = self.choice, self.root / _PREBUILT
        prebuilt.mkdir(exist_ok=True)
        os.environ["KERNELPROOF_PREBUILT"] = str(prebuilt)
        exe, hsaco = (path and self.here(path) for path in (home.exe, home.hsaco))
        impl = tuple(str(self.here(Path(word))) for word in home.impl)
        choice = replace(home, exe=exe, hsaco=hsaco, impl=impl, prebuilt=prebuilt)
        return foreign_subjects(choice) or staged_subjects(choice)

    def packed(self) -> Packed:
        """Of a folder, the files directly in it."""
        packed = {}
        try:
            for home, place in self.places.items():
                for file in filter(Path.is_file, home.iterdir()) if home.is_dir() else [home]:
                    packed[place / file.relative_to(home)] = file.stat().st_mode, file.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error
        return packed

    def unpack(self, packed: Packed, root: Path) -> "Shipment":
        try:
            for place, (mode, contents) in packed.items():
                (root / place).parent.mkdir(parents=True, exist_ok=True)
                (root / place).write_bytes(contents)
                (root / place).chmod(mode & 0o700)
        except OSError as error:
            raise UsageError(f"cannot write in {root}: {error.strerror}") from error
        return replace(self, root=root)

    def here(self, home: Path) -> Path:
        return self.root / self.places[home] if home in self.places else home

    def as_at_home(self, command: str) -> str:
        for home in self.places:
            command = command.replace(shlex.quote(str(self.here(home))), shlex.quote(str(home)))
        return command


class Node:
    """Errors are returned, since Ray would wrap one that was raised in a traceback."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="kernelproof-")
        self._worker: LocalWorker | None = None
        self._busy = threading.Lock()
        self._portable = functools.lru_cache(maxsize=4096)(self._as_sent)

    def open(
        self, shipment: Shipment, packed: Packed, resource: str
    ) -> tuple[str, str, int, list[Subject]] | KernelproofError:
        """Its device, host and memory as a worker has them, and what it can run."""
        import ray

        context = ray.get_runtime_context()
        self._host = f"{socket.gethostname()}/{context.get_node_id()[:6]}"
        [self._unit, *_] = context.get_accelerator_ids().get(resource) or [""]
        device = f"{resource} {self._unit}".strip() + f" of {self._host}"
        try:
            self._shipment = shipment.unpack(packed, Path(self._folder.name))
            self._subjects = {subject.name: subject for subject in self._shipment.subjects_here()}
        except KernelproofError as error:
            self.close()
            return type(error)(f"{device}: {error}")
        return device, self._host, default_budget(), [*self._subjects.values()]

    def run(
        self, case: Case, name: str, options: Options, keep_failed_in: Path | None
    ) -> Row | KernelproofError:
        if case.spec_file:
            case = replace(case, spec_file=str(self._shipment.here(Path(case.spec_file))))
        with self._busy:
            try:
                row = self._worker_for(name, options, keep_failed_in).run(case)
            except KernelproofError as error:
                return error
        row.replay = self._shipment.as_at_home(row.replay)
        row.extra["host"] = self._host
        if self._unit.isdigit():
            row.extra["device_id"] = int(self._unit)
        return with_batches(row, map(self._portable, batches_of(row)))

    def changed_traces(self, name: str, traces: list[Trace]) -> set[Trace]:
        here = {_moved(trace, _SENT, self._folder.name): trace for trace in traces}
        return {here[trace] for trace in changed_traces(self._subjects[name], here)}

    def _as_sent(self, batch: Batch) -> Batch:
        return Batch.of(_moved(trace, self._folder.name, _SENT) for trace in batch.traces)

    def close(self) -> None:
        while not self._busy.acquire(timeout=0.05):
            if self._worker:
                self._worker.interrupt()
        if self._worker:
            self._worker.close()
        self._folder.cleanup()
        self._busy.release()

    def _worker_for(self, name: str, options: Options, keep: Path | None) -> LocalWorker:
        if self._worker and self._worker.subject.name != name:
            self._worker.close()
            self._worker = None
        if self._worker is None:
            subject = self._subjects[name]
            # Ray shows an actor only its own device, as number 0, unless it was told not to.
            own = [device for device in subject.devices if str(device) == self._unit]
            device = (own or subject.devices)[0]
            self._worker = LocalWorker(subject, device, options, keep)
        return self._worker


def _moved(trace: Trace, old: str, new: str) -> Trace:
    return Trace(*(part.replace(old, new) for part in trace))
