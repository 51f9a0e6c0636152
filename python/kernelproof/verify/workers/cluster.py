"""Stations on a Ray cluster: an actor for each GPU, NPU or CPU that the cluster offers.

It only joins a cluster. The nodes need Ray and numpy: this package and the files under test are
sent to them.
"""

import contextlib
import importlib.util
import socket
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kernelproof.errors import DeviceError, KernelproofError, UsageError
from kernelproof.impls.base import Subject
from kernelproof.prebuilt.find import PACKAGE
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.traces import Trace
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.cluster_node import Node, Offer
from kernelproof.verify.workers.shipment import Shipment
from kernelproof.verify.workers.station import Place, Station, StationLostError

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
    def __init__(self, address: str) -> None:
        if not importlib.util.find_spec("ray"):
            raise UsageError("--ray needs Ray. Run `pip install 'kernelproof[ray]'`.")
        check_address(address)
        import ray

        self._offers: dict[Any, Offer] = {}
        try:
            environment = {"py_modules": [str(PACKAGE)], "excludes": ["staged", "__pycache__"]}
            ray.init(address, runtime_env=environment, logging_level="ERROR", log_to_driver=False)
        except (OSError, RuntimeError, ValueError) as error:
            raise DeviceError(f"cannot join the Ray cluster at {address}: {error}") from error

    def subjects(
        self,
        backend: str,
        shipment: Shipment,
        find: Callable[[Shipment], list[Subject]],
        wants_simulation: bool,
    ) -> list[Subject]:
        """What the nodes can run. Each calls `find` itself, as this host may have no device."""
        import ray

        resource = _RESOURCES.get(backend, "CPU")
        if ray.cluster_resources().get(resource, 0) < 1:  # it may still run on a simulator
            _say(f"The cluster declares no {resource}, so its CPUs are used.")
            resource = "CPU"
        actors = _start_actors(resource)
        packed = ray.put(shipment.packed())
        opening = {actor.open.remote(shipment, packed, find, resource): actor for actor in actors}
        errors = self._collect_offers(opening, resource)

        # A node that would fall back to a simulator must not cover for a broken driver.
        found = [subject for offer in self._offers.values() for subject in offer.subjects]
        real = [subject for subject in found if not subject.notice]
        if errors and not (found if wants_simulation else real):
            raise errors[0]
        if not found:
            raise DeviceError(f"the cluster has no {resource} to run on")
        for error in errors:
            _say(f"A device is left out: {error}")
        return list({subject.name: subject for subject in real or found}.values())

    def stations(
        self, subject: Subject, options: Options, memory: int, keep_failed_in: Path | None
    ) -> list[Station]:
        keep = keep_failed_in and keep_failed_in.absolute()
        return [
            _ActorStation(
                actor,
                replace(offer.place, memory=memory or offer.place.memory),
                (subject.name, options, keep),
            )
            for actor, offer in self._offers_of(subject)
        ]

    def changed_traces(self, subject: Subject, traces: Iterable[Trace]) -> set[Trace]:
        """A file must be unchanged on every node. Their environments may well differ."""
        import ray

        asked = [*traces]
        actors = {offer.place.host: actor for actor, offer in self._offers_of(subject)}.values()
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

    def _offers_of(self, subject: Subject) -> list[tuple[Any, Offer]]:
        return [
            (actor, offer)
            for actor, offer in sorted(self._offers.items(), key=lambda item: item[1].place.device)
            if any((s.name, s.notice) == (subject.name, subject.notice) for s in offer.subjects)
        ]

    def close(self) -> None:
        """Leaving the cluster ends the actors."""
        import ray

        with contextlib.suppress(ray.exceptions.RayError, ConnectionError):
            if closing := [actor.close.remote() for actor in self._offers]:
                ray.wait(closing, num_returns=len(closing), timeout=_SECONDS_TO_CLOSE)
        ray.shutdown()

    def _collect_offers(self, opening: dict[Any, Any], resource: str) -> list[KernelproofError]:
        """Other jobs may hold resources. It waits for one actor, then while others keep coming."""
        import ray

        errors: list[KernelproofError] = []
        while opening:
            ready, _ = ray.wait([*opening], timeout=_SECONDS_FOR_LATECOMERS)
            if ready:
                errors += self._take_offer(opening.pop(ready[0]), ready[0])
            elif self._offers or errors:
                _say(f"Going on without {len(opening)} of the {resource}s, which are not free.")
                break
            else:
                _say(f"Waiting for a free {resource} in the cluster.")
        for actor in opening.values():
            ray.kill(actor)
        return errors

    def _take_offer(self, actor: Any, answer: Any) -> list[KernelproofError]:
        import ray

        try:
            offer = ray.get(answer)
        except ray.exceptions.RayError as error:
            offer = DeviceError(f"an actor did not start: {_gist(error)}")
        if isinstance(offer, KernelproofError):
            ray.kill(actor)
            return [offer]
        self._offers[actor] = offer
        return []


@dataclass
class _ActorStation:
    actor: Any
    place: Place
    settings: tuple[str, Options, Path | None]
    is_interrupted: bool = False

    def run(self, case: Case) -> Row:
        import ray

        try:
            answer = self.actor.run.remote(case, *self.settings)
            while not ray.wait([answer], timeout=_POLL_SECONDS)[0]:
                if self.is_interrupted:
                    raise StationLostError("the run was stopped")
            row: Row | KernelproofError = ray.get(answer)
        except (ray.exceptions.RayError, ConnectionError) as error:
            raise StationLostError(_gist(error)) from error
        if isinstance(row, KernelproofError):  # such as a full disk, which other nodes may not have
            raise StationLostError(str(row))
        return row

    def interrupt(self) -> None:
        self.is_interrupted = True

    def close(self) -> None:
        """The actor stays for the next subject."""


def _start_actors(resource: str) -> list[Any]:
    import ray

    needs: dict[str, Any] = {
        "num_cpus": int(resource == "CPU"),
        "num_gpus": int(resource == "GPU"),
    }
    needs["resources"] = {"NPU": 1} if resource == "NPU" else {}
    # The second thread lets `close` reach an actor whose case hangs.
    actor_class = ray.remote(max_concurrency=2, **needs)(Node)
    count = int(ray.cluster_resources().get(resource, 0))
    return [actor_class.remote() for _ in range(count)]


def _gist(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[-1].strip()[:300] if lines else type(error).__name__


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
