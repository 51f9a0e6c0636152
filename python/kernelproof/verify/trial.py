"""Runs one case on one implementation and gives its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof.device.base import UnsupportedError
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, Case
from kernelproof.specs.expected import Exact, Expected
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.spec import Spec
from kernelproof.verify.judge import Judgement, judge
from kernelproof.verify.rig import FINITE_POISON, NAN_POISON, Attempt, Rig

_CLEAN_REFUSALS = (ValueError, TypeError, IndexError)


@dataclass
class Verdict:
    status: Status
    detail: str = ""
    judgements: list[Judgement] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    results: Mapping[str, Operand] = field(default_factory=dict)  # if the values were judged


class _DecidedError(Exception):
    """Ends a trial before its values are judged."""

    def __init__(self, status: Status, detail: str) -> None:
        self.verdict = Verdict(status, detail)


def run_trial(spec: Spec, case: Case, impl: Impl, seed: int = 0, slack: float = 1.0) -> Verdict:
    if case.op not in impl.functions:
        return Verdict(Status.SKIPPED, f"it has no {case.op}")
    try:
        device = impl.device.within(case.setting)
        with np.errstate(all="ignore"), Rig(device, spec.arguments(case, seed)) as rig:
            return _Trial(spec, case, impl, rig).run(seed, slack)
    except UnsupportedError as error:
        return Verdict(Status.SKIPPED, str(error))
    except _DecidedError as decided:
        return decided.verdict


@dataclass
class _Trial:
    spec: Spec
    case: Case
    impl: Impl
    rig: Rig

    def run(self, seed: int, slack: float) -> Verdict:
        if self.case.setting == AFTER_OTHER_DATA:
            self._call(FINITE_POISON, self.spec.arguments(self.case, seed + 1))
        self.rig.device.take_counters()
        results = self._call(NAN_POISON)
        counters = self.rig.device.take_counters()

        expected = self.spec.expect(self.case, self.rig.arguments, results)
        _check_shapes(results, expected)
        judgements = {n: judge(n, results[n].bits, expected[n], slack) for n in results}
        complaints = [self._complaint(name, results[name], j) for name, j in judgements.items()]
        verdict = Verdict(Status.GREEN, "", list(judgements.values()), counters, results)
        if any(complaints):
            verdict.status, verdict.detail = Status.DRIFT, "; ".join(filter(None, complaints))
        elif difference := _first_difference(results, self._call(FINITE_POISON)):
            verdict.status, verdict.detail = Status.FAULT, difference
        return verdict

    def _call(self, poison: int, contents: dict[str, Any] | None = None) -> dict[str, Operand]:
        """Every array that the call wrote or returned."""
        attempt = self.rig.attempt(self.impl.functions[self.case.op], poison, contents)
        if attempt.faults:
            raise _DecidedError(Status.FAULT, "; ".join(attempt.faults[:3]))
        if attempt.error is not None:
            raise self._verdict_on_error(attempt, attempt.error)
        if self.case.refusal is IndexError and self.impl.raises_on_bad_index:
            raise _DecidedError(Status.DRIFT, "it took an index out of range without an IndexError")
        operands = self.rig.operands
        written = {name: Operand(operands[name].dtype, b) for name, b in attempt.outputs.items()}
        return written | self._fetch(attempt.returned)

    def _verdict_on_error(self, attempt: Attempt, error: Exception) -> Exception:
        said = f"{type(error).__name__}: {error}"
        if isinstance(error, UnsupportedError):
            return error
        if not isinstance(error, (*_CLEAN_REFUSALS, NotImplementedError)):
            return _DecidedError(Status.LAUNCH_FAIL, said)
        for name, bits in attempt.outputs.items():
            if not self.rig.untouched(name, bits).all():
                return _DecidedError(Status.FAULT, f"it wrote to {name}, and then raised {said}")
        if self.case.refusal and isinstance(error, self.case.refusal):
            return _DecidedError(Status.GREEN, f"refused, as it may be: {said}")
        declined = HARDENING in self.case.tags or isinstance(error, NotImplementedError)
        return _DecidedError(Status.REJECTED if declined else Status.LAUNCH_FAIL, said)

    def _fetch(self, returned: Any) -> dict[str, Operand]:
        names = self.spec.returns
        arrays = returned if isinstance(returned, tuple | list) else (returned,)
        try:
            if names and len(arrays) != len(names):
                raise TypeError(f"{len(arrays)} values, expected {', '.join(names)}")
            return {n: Operand(*self.rig.device.fetch(arrays[i])) for i, n in enumerate(names)}
        except TypeError as error:
            raise _DecidedError(Status.BAD_SHAPE, f"it returned {error}") from error

    def _complaint(self, name: str, result: Operand, judgement: Judgement) -> str:
        operand = self.rig.operands.get(name)
        if judgement.wrong is None or operand is None or operand.role is not Role.WRITTEN:
            return judgement.complaint
        unwritten = (self.rig.untouched(name, result.bits) & judgement.wrong).sum()
        return judgement.complaint + (f", and {unwritten} were never written" if unwritten else "")


def _check_shapes(results: Mapping[str, Operand], expected: Mapping[str, Expected]) -> None:
    for name, result in results.items():
        due = expected[name]
        shape = (due.bits if isinstance(due, Exact) else due.value).shape
        if (result.dtype, result.shape) != (due.dtype, shape):
            raise _DecidedError(
                Status.BAD_SHAPE,
                f"{name} is {result.dtype} {list(result.shape)}, "
                f"expected {due.dtype} {list(shape)}",
            )


def _first_difference(first: Mapping[str, Operand], second: Mapping[str, Operand]) -> str:
    for name, result in first.items():
        again = second[name]
        if (result.dtype, result.shape) != (again.dtype, again.shape):
            return f"a second call gave {name} another shape or dtype"
        if not np.array_equal(result.bits, again.bits):
            places = np.argwhere(result.bits != again.bits)
            return (
                f"a second call gave other bits in {len(places)} elements, first at "
                f"{name}{places[0].tolist()}: a race, or a use of memory that holds no input"
            )
    return ""
