"""Runs one case on one implementation and gives its verdict."""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.device.base import UnsupportedError
from kernelproof.files import is_users_module
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, Case
from kernelproof.specs.expected import Bounded, Exact, Expected
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.spec import Arguments, Results, Spec
from kernelproof.verify.judge import Judgement, judge
from kernelproof.verify.rig import FINITE_POISON, NAN_POISON, Attempt, Rig

_LONGEST_MESSAGE = 1000


@dataclass
class Verdict:
    status: Status
    detail: str = ""
    judgements: list[Judgement] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    results: Results = field(default_factory=dict)  # if the values were judged
    expected: Mapping[str, Expected] = field(default_factory=dict)


class _DecidedError(Exception):
    """Ends a trial before its values are judged."""

    def __init__(self, status: Status, detail: str, **extra: Any) -> None:
        self.verdict = Verdict(status, detail, extra=extra)


def run_trial(spec: Spec, case: Case, impl: Impl, seed: int = 0, slack: float = 1.0) -> Verdict:
    if case.op not in impl.functions:
        return Verdict(Status.SKIPPED, impl.absence or f"it has no {case.op}")
    try:
        device = impl.device.within(case.setting)
        with np.errstate(all="ignore"):
            with _blaming_the_spec():
                arguments = spec.arguments(case, seed)
            with Rig(device, arguments) as rig:
                return _Trial(spec, case, impl, rig).run(seed, slack)
    except UnsupportedError as error:
        return Verdict(Status.SKIPPED, str(error))
    except _DecidedError as decided:
        return decided.verdict


def _said(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}"


def _place_of(error: Exception) -> str:
    """The last line of the user's own file that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame, line) for frame, line in frames if is_users_module(frame.f_globals)]
    return f" (at {Path(own[-1][0].f_code.co_filename).name}:{own[-1][1]})" if own else ""


@contextmanager
def _blaming_the_spec() -> Iterator[None]:
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        detail = f"the spec failed, not the kernel: {_said(error)}{_place_of(error)}"
        raise _DecidedError(Status.LAUNCH_FAIL, detail, spec_error=True) from error


@dataclass
class _Trial:
    spec: Spec
    case: Case
    impl: Impl
    rig: Rig
    returned: Any = None  # by the last call

    def run(self, seed: int, slack: float) -> Verdict:
        earlier: Results = {}
        if self.case.setting == AFTER_OTHER_DATA:
            earlier = self._call(FINITE_POISON, self.spec.arguments(self.case, seed + 1))
        returned_earlier = self.returned
        self.rig.device.take_counters()
        results = self._call(NAN_POISON)
        counters = self.rig.device.take_counters()
        if earlier:
            self._check_still_holds(returned_earlier, earlier)

        with _blaming_the_spec():
            expected = self.spec.expect(self.case, self.rig.arguments, results)
            _check_complete(results, expected)
        _check_shapes(results, expected)
        judgements = {n: judge(n, results[n].bits, expected[n], slack) for n in results}
        verdict = Verdict(Status.GREEN, "", list(judgements.values()), counters, results, expected)
        if complaints := {name: j for name, j in judgements.items() if j.complaint}:
            verdict.status = Status.DRIFT
            self._explain(verdict, complaints)
        elif difference := _first_difference(results, self._call(FINITE_POISON)):
            verdict.status = Status.FAULT
            verdict.detail = (
                f"a second call gave {difference}: a race, or a use of memory that holds no input"
            )
        return verdict

    def _call(self, poison: int, contents: Arguments | None = None) -> dict[str, Operand]:
        """Every array that the call wrote or returned."""
        attempt = self.rig.attempt(self.impl.functions[self.case.op], poison, contents)
        if attempt.faults:
            raise _DecidedError(Status.FAULT, "; ".join(attempt.faults[:3]))
        if attempt.error is not None:
            raise self._verdict_on_error(attempt, attempt.error)
        if self.case.refusal is IndexError and self.impl.raises_on_bad_index:
            raise _DecidedError(Status.DRIFT, "it took an index out of range without an IndexError")
        operands, self.returned = self.rig.operands, attempt.returned
        written = {name: Operand(operands[name].dtype, b) for name, b in attempt.outputs.items()}
        return written | self._fetch(attempt.returned)

    def _verdict_on_error(self, attempt: Attempt, error: Exception) -> Exception:
        said = _said(error)
        if isinstance(error, UnsupportedError):
            return error
        declined = isinstance(error, NotImplementedError)
        if HARDENING in self.case.tags or self.case.refusal:
            declined |= isinstance(error, self.impl.refusals)
        if attempt.broke_the_device:
            return _DecidedError(Status.LAUNCH_FAIL, said, broke_the_device=True)
        if not declined:
            return _DecidedError(Status.LAUNCH_FAIL, said + _place_of(error))
        for name, bits in attempt.outputs.items():
            if not self.rig.untouched(name, bits).all():
                return _DecidedError(Status.FAULT, f"it wrote to {name}, and then raised {said}")
        if self.case.refusal and isinstance(error, self.case.refusal):
            return _DecidedError(Status.GREEN, f"refused, as it may be: {said}")
        return _DecidedError(Status.REJECTED, said)

    def _fetch(self, returned: Any) -> dict[str, Operand]:
        names = self.spec.returns
        arrays = returned if isinstance(returned, tuple | list) else (returned,)
        try:
            if names and len(arrays) != len(names):
                raise TypeError(f"{len(arrays)} values, expected {', '.join(names)}")
            return {n: Operand(*self.rig.device.fetch(arrays[i])) for i, n in enumerate(names)}
        except TypeError as error:
            raise _DecidedError(Status.BAD_SHAPE, f"it returned {error}") from error

    def _check_still_holds(self, returned: Any, results: Results) -> None:
        """A returned array is the caller's, unless it is an output that the caller passed."""
        only_returns = all(operand.role is Role.READ for operand in self.rig.operands.values())
        if only_returns and (difference := _first_difference(self._fetch(returned), results)):
            detail = f"a later call reused the arrays that it returned: {difference}"
            raise _DecidedError(Status.FAULT, detail)

    def _explain(self, verdict: Verdict, complaints: Mapping[str, Judgement]) -> None:
        details = []
        for name, judgement in list(complaints.items())[:3]:
            errors, pattern = judgement.errors, ""
            assert errors is not None
            if errors.wrong.any():
                if name in self.rig.operands:
                    untouched = self.rig.untouched(name, verdict.results[name].bits)
                    errors.unwritten = np.atleast_1d(untouched)
                pattern = errors.pattern()
            details.append(judgement.complaint + (f" ({pattern})" if pattern else ""))
            verdict.extra.setdefault("pattern", pattern)
            heat_map = {
                "output": name,
                "shape": list(errors.wrong.shape),
                "rows": errors.heat_map(),
            }
            verdict.extra.setdefault("heat_map", heat_map)
        verdict.detail = "; ".join(details)


def _check_complete(results: Results, expected: Mapping[str, Expected]) -> None:
    """Else a slip in a spec would leave an output unjudged."""
    if not results or results.keys() != expected.keys():
        raise ValueError(f"it expects {list(expected)}, and the op's outputs are {list(results)}")
    for due in expected.values():
        if not isinstance(due, Bounded | Exact):
            raise TypeError("expect() must give a Bounded or an Exact for each output")
        if isinstance(due, Bounded):
            np.broadcast_to(due.bound, due.value.shape)


def _check_shapes(results: Results, expected: Mapping[str, Expected]) -> None:
    for name, result in results.items():
        due = expected[name]
        shape = (due.bits if isinstance(due, Exact) else due.value).shape
        if (result.dtype, result.shape) != (due.dtype, shape):
            raise _DecidedError(
                Status.BAD_SHAPE,
                f"{name} is {result.dtype} {list(result.shape)}, "
                f"expected {due.dtype} {list(shape)}",
            )


def _first_difference(first: Results, second: Results) -> str:
    for name, result in first.items():
        again = second[name]
        if (result.dtype, result.shape) != (again.dtype, again.shape):
            return f"{name} another shape or dtype"
        if not np.array_equal(result.bits, again.bits):
            places = np.argwhere(result.bits != again.bits)
            return f"other bits in {len(places)} elements, first at {name}{places[0].tolist()}"
    return ""
