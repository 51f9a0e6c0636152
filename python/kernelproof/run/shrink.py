"""Reduces a failure to the smallest shape that still fails in the same way."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.run.process import Worker, WorkerLostError
from kernelproof.specs.case import Case
from kernelproof.specs.lookup import spec_of
from kernelproof.verify.rows import Options, Site, make_row
from kernelproof.verify.trial import Verdict

Shape = tuple[int, ...]

_MOST_TRIALS, _MOST_SECONDS = 150, 60
_WRONG_ANSWERS = (Status.DRIFT, Status.FAULT, Status.BAD_SHAPE)


def resized(case: Case, shape: Shape) -> Case:
    """Its name stays, and so does the seed of its data."""
    return replace(case, shape=shape, flags=(*case.flags, "--shape", ",".join(map(str, shape))))


def smallest_shape(shape: Shape, fails: Callable[[Shape], bool]) -> Shape:
    """Shrinks one axis at a time until none can be, asking about each shape once."""
    tried = {shape}
    while True:
        start = shape
        for axis in range(len(shape)):
            for candidate in _smaller(lambda: shape, axis):  # noqa: B023 (it follows each success)
                if candidate not in tried and len(tried) <= _MOST_TRIALS:
                    tried.add(candidate)
                    shape = candidate if fails(candidate) else shape
        if shape == start:
            return shape


def _smaller(current: Callable[[], Shape], axis: int) -> Iterator[Shape]:
    """Small sizes first, then steps down of halving length. Those of 8 and more keep a tail."""
    powers = [1 << exponent for exponent in range(current()[axis].bit_length())]
    for size in sorted({size for power in powers for size in (power, power + 1)}):
        if size < current()[axis]:
            yield (*current()[:axis], size, *current()[axis + 1 :])
    for step in reversed(powers):
        if step < current()[axis]:
            yield (*current()[:axis], current()[axis] - step, *current()[axis + 1 :])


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

    def shrink(self, case: Case, row: Row) -> Case:
        """The smallest case that was found to fail. It is noted in the row, if it is another."""
        smallest, deadline = case, time.monotonic() + _MOST_SECONDS

        def fails(shape: Shape) -> bool:
            nonlocal smallest
            candidate = resized(case, shape)
            if time.monotonic() > deadline or not spec_of(case).allows(candidate):
                return False
            found = self._run(candidate)
            if found is None or found.status is not row.status or "spec_error" in found.extra:
                return False
            smallest = candidate
            row.extra["smallest"] = {
                "shape": found.shape,
                "detail": found.detail,
                "replay": found.replay,
            }
            return True

        smallest_shape(case.shape, fails)
        return smallest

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
