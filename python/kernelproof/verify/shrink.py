"""Reduces a failure to the fewest options and the smallest shape that fail in the same way."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kernelproof.catalog.lookup import spec_of
from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.specs.combinations import Combinations
from kernelproof.verify.trial.rows import Options, Site, make_row
from kernelproof.verify.trial.verdict import Verdict
from kernelproof.verify.workers.process import Worker, WorkerLostError

Shape = tuple[int, ...]

_MOST_TRIALS, _MOST_SECONDS = 150, 60
_WRONG_ANSWERS = (Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)


def named_sizes(case: Case) -> dict[str, int]:
    return {name: case.params[name] for name in spec_of(case).sizes if name in case.params}


def resized(case: Case, shape: Shape, named: Mapping[str, int]) -> Case:
    """Its name stays, and so does the seed of its data."""
    words = ",".join([*map(str, shape), *(f"{name}={size}" for name, size in named.items())])
    flags = case.flags[:-2] if case.flags[-2:-1] == ("--shape",) else case.flags
    params = {**case.params, **named}
    return replace(case, shape=shape, params=params, flags=(*flags, "--shape", words))


def smallest_shape(shape: Shape, fails: Callable[[Shape], bool]) -> Shape:
    """Shrinks one axis at a time until none can be, asking about each shape once."""
    tried = {shape}

    def attempt(axis: int, size: int) -> None:
        nonlocal shape
        candidate = (*shape[:axis], size, *shape[axis + 1 :])
        if 0 < size < shape[axis] and candidate not in tried and len(tried) <= _MOST_TRIALS:
            tried.add(candidate)
            shape = candidate if fails(candidate) else shape

    start = None
    while shape != start:
        start = shape
        for axis in range(len(shape)):
            powers = [1 << exponent for exponent in range(shape[axis].bit_length())]
            for power in powers:  # small sizes first, with and without a tail
                attempt(axis, power)
                attempt(axis, power + 1)
            for step in reversed(powers):  # then a bisection, whose long steps keep the tail
                attempt(axis, shape[axis] - step)
    return shape


def plainest(case: Case, seed: int, fails: Callable[[Case], bool]) -> Case:
    """Takes a combination's values away one at a time, until each that is left is needed."""
    if not case.words or "--shape" in case.flags:
        return case
    combinations, start = Combinations(spec_of(case), seed, case.model), None
    while case is not start:
        start = case
        for axis in combinations.axes:
            if case.words[axis.name] != axis.words[0] and (
                plainer := combinations.at({**case.words, axis.name: axis.words[0]})
            ):
                plainer = replace(plainer, spec_file=case.spec_file, flags=case.flags)
                case = plainer if fails(plainer) else case
    return case


def with_smallest_failures(
    subject: Subject, cases: Sequence[Case], rows: list[Row], options: Options
) -> list[Row]:
    """Shrinks each op's first wrong answer. A crash takes a process a trial, so is for `replay`."""
    firsts: dict[str, tuple[Case, Row]] = {}
    for case, row in zip(cases, rows, strict=True):
        if row.status in _WRONG_ANSWERS:
            firsts.setdefault(case.op, (case, row))
    with contextlib.closing(Shrinker(subject, options, most_restarts=12)) as shrinker:
        for case, row in firsts.values():
            shrinker.shrink(case, row)
    return rows


class Shrinker:
    """Runs its trials in a worker of its own, so that no verdict of the run depends on them."""

    def __init__(self, subject: Subject, options: Options, most_restarts: int) -> None:
        self._subject, self._options, self._starts_left = subject, options, most_restarts + 1
        self._worker: Worker | None = None

    def shrink(self, case: Case, row: Row) -> None:
        """Notes in the row the smallest case that was found to fail, if that is another."""
        deadline = time.monotonic() + _MOST_SECONDS

        def fails(candidate: Case) -> bool:
            if time.monotonic() > deadline or not spec_of(case).allows(candidate):
                return False
            found = self._run(candidate)
            if found is None or found.status is not row.status or "spec_error" in found.extra:
                return False
            row.extra["smallest"] = {
                "name": found.name,
                "shape": found.shape,
                "sizes": named_sizes(candidate),
                "detail": found.detail,
                "replay": found.replay,
            }
            return True

        case = plainest(case, self._options.seed, fails)
        rank, named = len(case.shape), named_sizes(case)
        smallest_shape(
            (*case.shape, *named.values()),
            lambda all_: fails(
                resized(case, all_[:rank], dict(zip(named, all_[rank:], strict=True)))
            ),
        )

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()

    def _run(self, case: Case) -> Row | None:
        if self._worker is None and not self._open():
            return None
        assert self._worker is not None
        try:
            row = self._worker.run(case)
        except WorkerLostError as lost:
            self.close()
            if lost.status is Status.TIMEOUT:  # each such trial would take the whole --timeout
                self._starts_left = 0
            verdict = Verdict(lost.status, str(lost))
            return make_row(case, verdict, self._subject, Site(), self._options)
        if row.status in (Status.FAULT, Status.LAUNCH_FAIL) and not self._subject.contains_failures:
            self.close()
        return row

    def _open(self) -> bool:
        if self._starts_left > 0:
            self._starts_left -= 1
            self._worker = Worker(self._subject, self._subject.devices[0], self._options)
            try:
                self._worker.open()
            except (WorkerLostError, KernelproofError):
                self._starts_left = 0
                self.close()
        return self._worker is not None
