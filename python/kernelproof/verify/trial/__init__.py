"""One case on one impl: place its operands between guards, make the call, and judge it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelproof.errors import DeclinedError, Inconclusive, NotApplicableError, UnsupportedError
from kernelproof.impls.base import Impl
from kernelproof.row import WRONG_ANSWERS, Extra, NoAnswerError, Status
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, Case
from kernelproof.specs.operand import Operand, Role
from kernelproof.specs.promises import BAD_INDICES, SAME_BITS, Promise
from kernelproof.specs.spec import Arguments, Results, Spec
from kernelproof.verify.trial.rig import FINITE_POISON, NAN_POISON, Attempt, Rig, fetched
from kernelproof.verify.trial.verdict import (
    DecidedError,
    Verdict,
    blaming_the_spec,
    is_declined,
    judged,
    place_of,
    said,
)

_BROKEN = (*WRONG_ANSWERS, Status.LAUNCH_FAIL)
_CALLS_IF_BITS_VARY = 4  # after the first
_STRAY_READ = "out-of-bounds: a global read"  # how a simulator's finding of one begins


def run_trial(
    spec: Spec, case: Case, impl: Impl, seed: int = 0, slack: float = 1.0, strict: bool = True
) -> Verdict:
    """Unless `strict`, an extra promise that the kernel breaks is only noted."""
    if case.op not in impl.functions:
        detail = impl.absence or f"it has no {case.op}"
        return Verdict(Status.SKIPPED, detail, is_left_out=not impl.absence)

    def tried(is_strict: bool) -> Verdict:
        return _try(spec, replace(case, is_strict=is_strict), impl, seed, slack, strict)

    promise = None if strict else spec.promise_of(case)
    verdict = tried(strict or promise is not None)
    if promise is None or verdict.always_binds or verdict.status not in _BROKEN:
        return verdict
    if not promise.has_plain_form:
        return excused(verdict, promise)
    if "broke_the_device" in verdict.extra:
        return verdict
    plain = tried(is_strict=False)
    return plain.note(promise, verdict.detail) if plain.status is Status.GREEN else plain


def excused(verdict: Verdict, promise: Promise) -> Verdict:
    """For a case that tests nothing but the promise."""
    kept: Extra = {"broke_the_device": True} if "broke_the_device" in verdict.extra else {}
    detail = f"only --strict asks for {promise.name}"
    return Verdict(Status.SKIPPED, detail, extra=kept).note(promise, verdict.detail)


def _try(spec: Spec, case: Case, impl: Impl, seed: int, slack: float, strict: bool) -> Verdict:
    try:
        device = impl.device.within(case.setting)
        with np.errstate(all="ignore"):
            with blaming_the_spec():
                arguments = spec.arguments(case, seed)
            with Rig(device, arguments) as rig:
                return _Trial(spec, case, impl, rig, slack, strict).run(seed)
    except Inconclusive as error:
        return Verdict(Status.SKIPPED, f"inconclusive: {error}", extra={"inconclusive": True})
    except UnsupportedError as error:
        is_left_out = isinstance(error, NotApplicableError)
        return Verdict(Status.SKIPPED, str(error), is_left_out=is_left_out)
    except DecidedError as decided:
        return decided.verdict


@dataclass
class _Trial:
    spec: Spec
    case: Case
    impl: Impl
    rig: Rig
    slack: float
    strict: bool
    returned: Any = None  # by the last call

    def run(self, seed: int) -> Verdict:
        earlier: Results = {}
        if self.case.setting == AFTER_OTHER_DATA:
            for contents in self.spec.earlier_calls(self.case, seed, self.rig.arguments):
                try:
                    earlier = self._call(FINITE_POISON, contents)
                except DecidedError as decided:
                    verdict = decided.verdict
                    has_raised = verdict.status in (Status.LAUNCH_FAIL, Status.REJECTED)
                    if self.spec.earlier_calls_are_valid or not has_raised or verdict.extra:
                        raise
                    earlier = {}
        returned_earlier = self.returned
        self.rig.device.take_counters()
        results = self._call(NAN_POISON)
        counters, kernels = self.rig.device.take_counters()
        if earlier:
            self._check_still_holds(returned_earlier, earlier)

        verdict = self._judged(results)
        if counters:
            verdict.extra["counters"], verdict.extra["kernels"] = counters, kernels
        if verdict.status is not Status.GREEN:
            return verdict
        again = self._call(FINITE_POISON)
        if self.spec.is_random(self.case):
            if _first_difference(results, again):
                return self._judged(again)
            return replace(verdict, status=Status.DRIFT, detail="a second call drew the same again")
        if not (difference := _first_difference(results, again)):
            return verdict
        cause = f"a second call gave {difference}: a race, or a use of memory that holds no input"
        if self.strict:
            return replace(verdict, status=Status.FAULT, detail=cause)
        for number in range(_CALLS_IF_BITS_VARY):  # as atomics may; then each must be right
            later = self._judged(self._call(FINITE_POISON) if number else again)
            if later.status is not Status.GREEN:
                return replace(later, status=Status.FAULT, detail=f"{cause}; {later.detail}")
        return verdict.note(SAME_BITS, f"a second call gave {difference}")

    def _judged(self, results: Results) -> Verdict:
        rig = self.rig
        return judged(self.spec, self.case, rig.arguments, results, self.slack, rig.untouched)

    def _call(self, poison: int, contents: Arguments | None = None) -> dict[str, Operand]:
        """Every array that the call wrote or returned."""
        attempt = self.rig.attempt(self.impl.functions[self.case.op], poison, contents)
        if faults := attempt.findings + attempt.damage:
            detail = "; ".join(faults[:3])
            only_reads = all(fault.startswith(_STRAY_READ) for fault in faults)
            is_invited = only_reads and self.spec.promise_of(self.case) is BAD_INDICES
            raise DecidedError(Verdict(Status.FAULT, detail, always_binds=not is_invited))
        if isinstance(attempt.error, DeclinedError) and (fault := self._wrote_first(attempt)):
            raise DecidedError(replace(fault, always_binds=True))
        if isinstance(attempt.error, UnsupportedError):
            raise attempt.error
        if isinstance(attempt.error, NoAnswerError):
            raise DecidedError(Verdict(attempt.error.status, str(attempt.error)))
        if attempt.error is not None:
            raise DecidedError(self._verdict_on_error(attempt, attempt.error))
        if self.case.refusal is IndexError and self.impl.raises_on_bad_index:
            detail = "it took an index out of range without an IndexError"
            raise DecidedError(Verdict(Status.DRIFT, detail))
        self.returned = attempt.returned
        return attempt.outputs | self._fetch(attempt.returned)

    def _verdict_on_error(self, attempt: Attempt, error: Exception) -> Verdict:
        declined = is_declined(error, self.impl.functions[self.case.op])
        if HARDENING in self.case.tags or self.case.refusal:
            declined |= isinstance(error, self.impl.refusals)
        if attempt.broke_the_device:
            return Verdict(Status.LAUNCH_FAIL, said(error), extra={"broke_the_device": True})
        if not declined:
            return Verdict(Status.LAUNCH_FAIL, said(error) + place_of(error))
        must_be_clean = self.strict or self.case.refusal or HARDENING not in self.case.tags
        if must_be_clean and (fault := self._wrote_first(attempt)):
            return fault
        if self.case.refusal and isinstance(error, self.case.refusal):
            return Verdict(Status.GREEN, f"refused, as it may be: {said(error)}")
        return Verdict(Status.REJECTED, said(error))

    def _wrote_first(self, attempt: Attempt) -> Verdict | None:
        for name, output in attempt.outputs.items():
            if attempt.error and not np.all(self.rig.untouched(name, output.bits)):
                detail = f"it wrote to {name}, and then raised {said(attempt.error)}"
                return Verdict(Status.FAULT, detail)
        return None

    def _fetch(self, returned: Any) -> dict[str, Operand]:
        try:
            return fetched(
                self.spec.returns_of(self.rig.arguments), returned, self.rig.device.fetch
            )
        except TypeError as error:
            raise DecidedError(Verdict(Status.BAD_SHAPE, f"it returned {error}")) from error

    def _check_still_holds(self, returned: Any, results: Results) -> None:
        """A returned array is the caller's, unless it is an output that the caller passed."""
        only_returns = all(operand.role is Role.READ for operand in self.rig.operands.values())
        if only_returns and (difference := _first_difference(self._fetch(returned), results)):
            detail = f"a later call reused the arrays that it returned: {difference}"
            raise DecidedError(Verdict(Status.FAULT, detail, always_binds=True))


def _first_difference(first: Results, second: Results) -> str:
    for name, result in first.items():
        again = second[name]
        if (result.dtype, result.shape) != (again.dtype, again.shape):
            return f"{name} another shape or dtype"
        if not np.array_equal(result.bits, again.bits):
            places = np.argwhere(result.bits != again.bits)
            return f"other bits in {len(places)} elements, first at {name}{places[0].tolist()}"
    return ""
