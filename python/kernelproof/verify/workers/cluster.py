"""Workers on a Ray cluster: an actor for each GPU, NPU or CPU that the cluster offers.

It only joins a cluster. The nodes need Ray and numpy: this package and the files under test are
sent to them.
"""

import contextlib
import functools
import importlib.util
import os
import shlex
import socket
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os.path import exists
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kernelproof.errors import DeviceError, KernelproofError, UsageError, trying_to
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import foreign_subjects
from kernelproof.impls.staged import staged_subjects
from kernelproof.prebuilt.find import PACKAGE, find_targets, staged_targets
from kernelproof.report.text import warn
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Batch, Trace, batches_of, changed_traces, with_batches
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.sharing import default_budget
from kernelproof.verify.workers.worker import HostLostError, LocalWorker, Worker

_RESOURCES = {"cuda": "GPU", "hip": "GPU", "npu": "NPU"}
_SECONDS_TO_CONNECT, _SECONDS_FOR_LATECOMERS, _SECONDS_TO_CLOSE = 10, 60, 30
_POLL_SECONDS = 0.2
_SENT = "<sent>"  # in a trace, the folder of the files that were sent, which is new in each run
_PREBUILT = Path("prebuilt")

Packed = dict[Path, tuple[int, bytes]]  # each file's mode and contents


def check_address(address: str) -> None:
    """Ray would start a cluster for "local" or "", and retries a dead address for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.scheme not in ("", "ray") or not parts.hostname or not parts.port:
            raise ValueError(address)
    except ValueError as error:
        raise UsageError(
            f"--ray {address!r}: expected HOST:PORT, ray://HOST:PORT or auto. It joins a cluster "
            "that is up, and never starts one."
        ) from error
    try:
        socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_CONNECT).close()
    except OSError as error:
        raise DeviceError(f"no Ray cluster answers at {address}: {error}") from error


class Cluster:
    def __init__(self, address: str, choice: Choice) -> None:
        if choice.devices:
            raise UsageError("--devices does not go with --ray, which assigns the devices itself")
        if choice.impl and choice.on == "sim":
            raise UsageError(
                "--impl with --on sim does not go with --ray. Split the run with --shard."
            )
        if not importlib.util.find_spec("ray"):
            raise UsageError("--ray needs Ray. Run `pip install 'kernelproof[ray]'`.")
        check_address(address)
        import ray

        self._workers: list[_RemoteWorker] = []
        try:
            environment = {"py_modules": [str(PACKAGE)], "excludes": ["staged", "__pycache__"]}
            ray.init(address, runtime_env=environment, logging_level="ERROR", log_to_driver=False)
        except (OSError, RuntimeError, ValueError) as error:
            raise DeviceError(f"cannot join the Ray cluster at {address}: {error}") from error

    def subjects(self, choice: Choice, spec: Path | None) -> list[Subject]:
        """What the nodes can run. Each looks for itself, as this host may have no device."""
        import ray

        backend = choice.backend or ("npu" if choice.exe else "hip" if choice.hsaco else "cpu")
        shipment = Shipment.of(choice, _folders_for(backend, choice), spec)
        resource = _RESOURCES.get(backend, "CPU")
        if ray.cluster_resources().get(resource, 0) < 1:  # it may still run on a simulator
            warn(f"The cluster declares no {resource}, so its CPUs are used.")
            resource = "CPU"
        actors = _start_actors(resource)
        packed = ray.put(shipment.packed())
        opening = {actor.open.remote(shipment, packed, resource): actor for actor in actors}
        errors = self._enrol(opening, resource)

        # A node that would fall back to a simulator must not cover for a broken driver.
        found = [subject for worker in self._workers for subject in worker.subjects]
        real = [subject for subject in found if not subject.notice]
        if errors and not (found if shipment.choice.on == "sim" else real):
            raise errors[0]
        if not found:
            raise DeviceError(f"the cluster has no {resource} to run on")
        for error in errors:
            warn(f"A device is left out: {error}")
        return list({subject.name: subject for subject in real or found}.values())

    def workers(
        self, subject: Subject, options: Options, memory: int, keep_failed_in: Path | None
    ) -> list[Worker]:
        settings = subject.name, options, keep_failed_in and keep_failed_in.absolute()
        return [
            replace(worker, memory=memory or worker.memory, settings=settings)
            for worker in self._workers_for(subject)
        ]

    def changed_traces(self, subject: Subject, traces: Iterable[Trace]) -> set[Trace]:
        """A file must be unchanged on every node. Their environments may well differ."""
        import ray

        asked = [*traces]
        actors = {worker.host: worker.actor for worker in self._workers_for(subject)}.values()
        try:
            answers = ray.get(
                [actor.changed_traces.remote(subject.name, asked) for actor in actors]
            )
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise DeviceError(f"a node cannot say what has changed: {_gist(error)}") from error
        return {
            trace
            for changed in answers
            for trace in changed
            if trace.kind != "subject" or all(trace in other for other in answers)
        }

    def _workers_for(self, subject: Subject) -> list["_RemoteWorker"]:
        return [
            worker
            for worker in sorted(self._workers, key=lambda worker: worker.device)
            if any((s.name, s.notice) == (subject.name, subject.notice) for s in worker.subjects)
        ]

    def close(self) -> None:
        """Leaving the cluster ends the actors."""
        import ray

        with contextlib.suppress(ray.exceptions.RayError, ConnectionError):
            if closing := [worker.actor.close.remote() for worker in self._workers]:
                ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        ray.shutdown()

    def _enrol(self, opening: dict[Any, Any], resource: str) -> list[KernelproofError]:
        """Other jobs may hold resources. It waits for one actor, then while others keep coming."""
        import ray

        errors: list[KernelproofError] = []
        while opening:
            ready, _ = ray.wait([*opening], timeout=_SECONDS_FOR_LATECOMERS)
            if ready:
                actor = opening.pop(ready[0])
                try:
                    answer = ray.get(ready[0])
                except ray.exceptions.RayError as error:
                    answer = DeviceError(f"an actor did not start: {_gist(error)}")
                if isinstance(answer, KernelproofError):
                    ray.kill(actor)
                    errors.append(answer)
                else:
                    self._workers.append(_RemoteWorker(actor, *answer))
            elif self._workers or errors:
                warn(f"Going on without {len(opening)} of the {resource}s, which are not free.")
                break
            else:
                warn(f"Waiting for a free {resource} in the cluster.")
        for actor in opening.values():
            ray.kill(actor)
        return errors


@dataclass
class _RemoteWorker:
    actor: Any
    device: str
    host: str
    memory: int
    subjects: list[Subject]  # that it can run
    settings: tuple[object, ...] = ()  # what Node.run takes after the case
    is_interrupted: bool = False

    def run(self, case: Case) -> Row:
        import ray

        try:
            answer = self.actor.run.remote(case, *self.settings)
            while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
                if self.is_interrupted:
                    raise HostLostError("the run was stopped")
            row: Row | KernelproofError = ray.get(answer)
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise HostLostError(_gist(error)) from error
        if isinstance(row, KernelproofError):  # such as a full disk, which other nodes may not have
            raise HostLostError(str(row))
        return row

    def interrupt(self) -> None:
        self.is_interrupted = True

    def close(self) -> None:
        """The actor stays for the next subject."""


def _folders_for(backend: str, choice: Choice) -> list[Path]:
    """The staged targets that it means, and the simulator that may have to run them."""
    targets = [] if choice.is_foreign else find_targets(backend, choice.arch, choice.prebuilt)
    for target in targets:
        target.check_files()
    if backend in ("cuda", "hip"):
        targets += staged_targets("sim", targets[0].path.parent if targets else choice.prebuilt)
    return [target.path for target in targets]


def _start_actors(resource: str) -> list[Any]:
    import ray

    needs = {"num_cpus": int(resource == "CPU"), "num_gpus": int(resource == "GPU")}
    others = {"NPU": 1} if resource == "NPU" else {}
    # The second thread lets `close` reach an actor whose case hangs.
    actor_class = ray.remote(max_concurrency=2, resources=others, **needs)(Node)
    count = int(ray.cluster_resources().get(resource, 0))
    return [actor_class.remote() for _ in range(count)]


def _gist(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[-1].strip()[:300] if lines else type(error).__name__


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
        with trying_to(f"write in {root}"):
            for place, (mode, contents) in packed.items():
                (root / place).parent.mkdir(parents=True, exist_ok=True)
                (root / place).write_bytes(contents)
                (root / place).chmod(mode & 0o700)
        return replace(self, root=root)

    def here(self, home: Path) -> Path:
        return self.root / self.places[home] if home in self.places else home

    def as_at_home(self, command: str) -> str:
        for home in self.places:
            command = command.replace(shlex.quote(str(self.here(home))), shlex.quote(str(home)))
        return command


class Node:
    """An actor. It returns its errors, since Ray would wrap one that was raised in a traceback."""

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
