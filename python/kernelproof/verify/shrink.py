"""Reduces a failure to the fewest options and the smallest shape that fail in the same way."""

import contextlib
import copy
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from kernelproof.errors import KernelproofError
from kernelproof.impls.base import Subject
from kernelproof.row import WRONG_ANSWERS, Row, Status
from kernelproof.specs.case import Case
from kernelproof.specs.combinations import Combinations
from kernelproof.verify.lookup import reference_spec, spec_of
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.worker import LocalWorker

Shape = tuple[int, ...]

_MOST_TRIALS, _MOST_SECONDS = 150, 60
_MOST_RESTARTS, _MOST_RESTARTS_FOR_CRASHES = 12, 20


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


def least_listed(case: Case, fails: Callable[[Case], bool]) -> Case:
    """Where a reference lists the values of a size, a bisection would miss them."""
    for name, values in reference_spec(case.reference).declared.items() if case.reference else ():
        if not isinstance(values, range):
            smaller = (value for value in values if 0 < value < case.params[name])
            others = [resized(case, (), {**named_sizes(case), name: value}) for value in smaller]
            case = next(filter(fails, others), case)
    return case


def shrink_failures(
    subject: Subject, results: Iterable[tuple[Case, Row]], options: Options, with_crashes: bool
) -> None:
    """Notes in each op's first failing row the smallest other case that was found to fail.

    The trials have a worker of their own and keep no outputs, so no verdict depends on them.
    """
    firsts: dict[str, tuple[Case, Row]] = {}
    for case, row in results:
        has_crashed = row.failed and row.device and row.status is not Status.TIMEOUT
        if row.status in WRONG_ANSWERS or (with_crashes and has_crashed):
            firsts.setdefault(case.op, (case, row))
    subject = copy.copy(subject)
    subject.keeps_outputs_in = subject.compares_with = None
    most_restarts = _MOST_RESTARTS_FOR_CRASHES if with_crashes else _MOST_RESTARTS

    def tried(case: Case) -> Row | None:
        nonlocal most_restarts
        if worker.losses > most_restarts:
            return None
        found = worker.answer(case)
        if worker.cannot_open or found.status is Status.TIMEOUT:  # each would take all --timeout
            most_restarts = -1
            return None
        return found

    worker = LocalWorker(subject, subject.devices[0], options)
    with contextlib.closing(worker), contextlib.suppress(KernelproofError):
        for case, row in firsts.values():
            _shrink(case, row, options.seed, tried)


def _shrink(case: Case, row: Row, seed: int, tried: Callable[[Case], Row | None]) -> None:
    deadline = time.monotonic() + _MOST_SECONDS

    def fails(candidate: Case) -> bool:
        if time.monotonic() > deadline or not spec_of(case).allows(candidate):
            return False
        found = tried(candidate)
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

    case = least_listed(plainest(case, seed, fails), fails)
    rank, named = len(case.shape), named_sizes(case)
    smallest_shape(
        (*case.shape, *named.values()),
        lambda all_: fails(resized(case, all_[:rank], dict(zip(named, all_[rank:], strict=True)))),
    )
