"""Workers on a Ray cluster: an actor for each GPU, NPU or CPU that the cluster offers.

It only joins a cluster. The nodes need Ray and numpy: this package and the files under test are
sent to them.
"""

import contextlib
import importlib.util
import socket
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kernelproof.errors import DeviceError, KernelproofError, UsageError
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.prebuilt.find import PACKAGE, find_targets, staged_targets
from kernelproof.report.text import warn
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Trace
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.node import Node, Shipment
from kernelproof.verify.workers.worker import HostLostError, Worker

_RESOURCES = {"cuda": "GPU", "hip": "GPU", "npu": "NPU"}
_SECONDS_TO_CONNECT, _SECONDS_FOR_LATECOMERS, _SECONDS_TO_CLOSE = 10, 60, 30
_POLL_SECONDS = 0.2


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
