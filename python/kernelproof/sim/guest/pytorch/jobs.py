"""Work that the host does in a stream's place, when the stream gets there."""

import _thread
import ctypes
import functools
import gc
import itertools
from typing import Any

import torch

from .. import native, origin
from . import unwritten
from .arithmetic import LackingError, Values
from .memory import GoneError, Place
from .traits import Traits
from .values import Bare, differences, items_in, mapped

_C: Any = torch._C
_jobs: dict[int, "Job"] = {}
_tickets = itertools.count()


class Job:
    label = b"a copy to the host"
    counts = False  # as an operator that the host computed

    def __init__(self, device: int) -> None:
        self.device, self.origin = device, origin.current()
        self.is_captured = ctypes.c_bool()

    def run(self) -> None:
        raise NotImplementedError

    def queue(self) -> None:
        """On the device's current stream."""
        ticket, stream = next(_tickets), _C._cuda_getCurrentRawStream(self.device)
        _jobs[ticket] = self
        captured = ctypes.byref(self.is_captured)
        arguments = self.label, self.origin, _compute, ticket, self.counts, captured
        if status := native.queue(self.device, stream, *arguments):
            _jobs.pop(ticket, None)
        check(status)

    def fail(self, error: BaseException) -> None:
        """On hardware a bad index is a kernel's assertion, which the caller hears of later."""
        kind = native.LACKING if isinstance(error, LackingError) else native.FAILURE
        detail = f"{self.label.decode()} failed: {str(error) or type(error).__name__}"
        native.complain(kind, self.device, native.encoded(detail), self.origin)


def check(status: int) -> None:
    if status:
        cause = native.error_string(status).decode(errors="replace")
        raise getattr(torch, "AcceleratorError", RuntimeError)(f"CUDA error: {cause}")


def run_ticket(ticket: int) -> None:
    job = _jobs[ticket] if _jobs[ticket].is_captured else _jobs.pop(ticket)
    collects = gc.isenabled()
    gc.disable()  # a destructor that calls the runtime would do so from inside a stream
    try:
        with Bare():
            job.run()
    except GoneError:
        pass
    except KeyboardInterrupt:
        _thread.interrupt_main()
    except BaseException as error:  # nothing can be raised from here
        job.fail(error)
    finally:
        if collects:
            gc.enable()


_compute = native.Compute(run_ticket)


class Inspection(Job):
    """Of a tensor that is about to reach the host."""

    def __init__(self, tensor: torch.Tensor) -> None:
        super().__init__(tensor.get_device())
        self._place = Place(tensor)

    def run(self) -> None:
        self._place.open(self.label)
        if (holes := self._place.unwritten()) is not None:
            unwritten.report(self._place, holes, "the host reads", self.origin)
            self._place.mark_written()  # one mistake is one finding


class Computation(Job):
    """One call of an operator. Its results are kept, or go to `targets` if those are set."""

    counts = True

    def __init__(self, traits: Traits, values: Values, device: int, seed: int) -> None:
        super().__init__(device)
        self.label, self._traits, self._seed = traits.label, traits, seed
        self._values = mapped(values, lambda it: Place(it) if it.is_cuda else it.clone())
        self.targets: list[Place] | None = None  # for the results that are new tensors
        self.given: Values = []
        self.results: Any = None
        self.error: Exception | None = None
        self._holes: dict[Place, torch.Tensor] = {}
        self._spoilt: list[torch.Tensor | None] = []

    def _places(self, among: Any) -> list[Place]:
        return [place for index in among for place in items_in(self._values[index], Place)]

    def fail(self, error: BaseException) -> None:
        if self.targets is None and isinstance(error, Exception):
            self.error = error
        else:
            super().fail(error)

    def run(self) -> None:
        traits = self._traits
        views = {place: place.open(self.label) for place in items_in(self._values, Place)}
        written, overwritten = self._places(traits.written), self._places(traits.overwritten)
        read = [place for place in views if place not in overwritten]
        self._holes = {it: holes for it in read if (holes := it.unwritten()) is not None}
        if self.is_captured:
            self._seed += 1  # each launch of a graph draws other numbers
        before = {}
        if traced := native.is_traced():
            before = {place: (views[place].clone(), place.unwritten()) for place in written}

        masks = self._try_unwritten(views, written) if self._holes else []
        given = self._arguments(views)
        results = traits.compute(given, self._seed)
        for place, mask in itertools.zip_longest(written, masks[: len(written)]):
            self._finish(place, mask)
        self._spoilt = masks[len(written) :]
        if traced:
            self._trace(views, read, before)
        if (
            self.targets is None
        ):  # the views die with their tensors, so only the caller may keep them
            self.given, self.results = given, results
        else:
            self.deliver(self.fresh(given, results), self.targets)

    def _arguments(self, views: dict[Place, torch.Tensor]) -> Values:
        values = mapped(self._values, views.__getitem__, Place)
        return [torch.device("cpu") if isinstance(it, torch.device) else it for it in values]

    def fresh(self, given: Values, results: Any) -> list[torch.Tensor]:
        """The results that have yet to reach the device."""
        traits = self._traits
        changed = [tensor for index in traits.written for tensor in items_in(given[index])]
        new = [it for it in items_in(results) if not any(it is other for other in changed)]
        on_host = (index for index in traits.outs if not self._places([index]))
        return new + [tensor for index in on_host for tensor in items_in(given[index])]

    def deliver(self, results: list[torch.Tensor], targets: list[Place]) -> None:
        masks = self._spoilt or [None] * len(targets)
        for result, target, mask in zip(results, targets, masks, strict=True):
            if result.shape != target.form.shape:
                raise LackingError("the simulator lacks results whose shapes depend on values here")
            target.open(self.label).copy_(result)
            self._finish(target, mask)
            if native.is_traced():
                target.touch(native.WRITE)

    def _finish(self, place: Place, holes: torch.Tensor | None) -> None:
        place.mark_written(holes)
        if holes is not None and place not in self._holes:
            unwritten.pass_on(next(iter(self._holes)), place, self.label, self.origin)

    def _try_unwritten(
        self, views: dict[Place, torch.Tensor], written: list[Place]
    ) -> list[torch.Tensor | None]:
        def trial(byte: int) -> list[Any]:
            changing = {*written, *self._holes}
            twins = {it: unwritten.filled(views[it], self._holes.get(it), byte) for it in changing}
            given = self._arguments(views | twins)
            results = self._traits.compute(given, self._seed)
            numbers = items_in(results, int | float | complex)
            fresh = [it.clone() for it in self.fresh(given, results)]
            return [*(twins[place] for place in written), *fresh, *numbers]

        try:
            if self._traits.name == "equal":
                raise unwritten.DecisiveError
            if self._traits.name in ("eq", "ne"):  # no trial would happen on the one equal value
                shape = torch.broadcast_shapes(
                    *(it.shape for it in items_in(self._arguments(views)[:2]))
                )
                holes = functools.reduce(torch.logical_or, self._holes.values())
                return [holes.expand(shape).contiguous()]
            return unwritten.spoilt(trial)
        except unwritten.DecisiveError as error:
            place, holes = next(iter(self._holes.items()))
            name = self.label.decode()
            what = f"{name} takes an index from" if error.__cause__ else "the host reads"
            unwritten.report(place, holes, what, self.origin)
            return []

    def _trace(
        self,
        views: dict[Place, torch.Tensor],
        read: list[Place],
        before: dict[Place, tuple[torch.Tensor, torch.Tensor | None]],
    ) -> None:
        """Says which bytes it used, for the check on streams."""
        traits, first = self._traits, self._values[0]
        for place in read:
            if place is first and traits.gathers:
                place.touch(native.READ, self._gathered(views))
            elif not (place is first and traits.scatters):
                place.touch(native.READ)
        for place, (old, old_holes) in before.items():
            changed, holes = differences(old, views[place]), place.unwritten()
            if old_holes is not None:
                changed |= old_holes if holes is None else old_holes & ~holes
            place.touch(native.ATOMIC if traits.accumulates else native.WRITE, changed)
            if not traits.scatters:
                place.touch(native.REWRITE)

    def _gathered(self, views: dict[Place, torch.Tensor]) -> torch.Tensor:
        """The operator picks from the elements' own numbers."""
        source, *rest = self._arguments(views)
        values = [torch.arange(source.numel()).view(source.shape), *rest]
        for index in self._traits.outs:
            values[index] = torch.empty(0, dtype=torch.int64)
        picked = torch.zeros(source.numel(), dtype=torch.bool)
        picked[self._traits.compute(values, 0).flatten()] = True
        return picked


class Delivery(Job):
    """Of results that were computed before there were tensors for them."""

    def __init__(
        self, source: Computation, results: list[torch.Tensor], targets: list[Place]
    ) -> None:
        super().__init__(source.device)
        self.label = source.label
        self._source, self._results, self._targets = source, results, targets

    def run(self) -> None:
        self._source.deliver(self._results, self._targets)
