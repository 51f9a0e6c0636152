"""The verdict on what one call gave or raised, and its explanation."""

import dis
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kernelproof.errors import UnsupportedError
from kernelproof.files import is_users_module
from kernelproof.numerics.expected import Bounded, Exact, Expected
from kernelproof.numerics.formats import Array
from kernelproof.numerics.judge import Judgement, judge
from kernelproof.row import Extra, HeatMap, Status
from kernelproof.specs.case import Case
from kernelproof.specs.promises import Promise
from kernelproof.specs.spec import Arguments, Kernel, Results, Spec

Untouched = Callable[[str, Array], Array]  # which of an output's bits are those that it began with

_UNEXPLAINED = 0.05  # the share of the errors that a cause may leave, as a rounding can tip
_LONGEST_MESSAGE = 1000
_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
_FRAMEWORKS = ("torch", "numpy", "triton", "ml_dtypes")


@dataclass
class Verdict:
    status: Status
    detail: str = ""
    judgements: list[Judgement] = field(default_factory=list)
    extra: Extra = field(default_factory=Extra)
    results: Results = field(default_factory=dict)  # if the values were judged
    expected: Mapping[str, Expected] = field(default_factory=dict)
    is_left_out: bool = False  # it was not run, and does not count as selected
    ran_instead: Case | None = None  # that failed, in the place of one that was declined
    always_binds: bool = False  # a failure that no leniency excuses, such as a stray write

    def note(self, promise: Promise, detail: str) -> "Verdict":
        self.extra.setdefault("notes", {})[promise.name] = detail
        return self


class DecidedError(Exception):
    """Ends a trial early."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


@contextmanager
def blaming_the_spec() -> Iterator[None]:
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        detail = f"the spec failed, not the kernel: {said(error)}{place_of(error)}"
        failed = Verdict(Status.LAUNCH_FAIL, detail, extra={"spec_error": True}, always_binds=True)
        raise DecidedError(failed) from error


def judged(
    spec: Spec,
    case: Case,
    arguments: Arguments,
    results: Results,
    slack: float,
    untouched: Untouched | None = None,
) -> Verdict:
    with blaming_the_spec():
        expected = spec.expect(case, arguments, results)
        _check_complete(results, expected)
        unit_strides = spec.unit_strides(arguments)
    if detail := _wrong_shape(results, expected) or _wrong_layout(results, unit_strides):
        raise DecidedError(Verdict(Status.BAD_SHAPE, detail))

    def against(answer: Mapping[str, Expected]) -> dict[str, Judgement]:
        return {name: judge(name, results[name].bits, answer[name], slack) for name in results}

    judgements, remark = against(expected), ""
    with blaming_the_spec():
        has_failed = any(each.complaint for each in judgements.values())
        if has_failed and (other := spec.reconsidered(arguments, results, expected, slack)):
            (expected, remark), judgements = other, against(other[0])
        if not any(each.complaint for each in judgements.values()):
            remark = f"{remark} {spec.caveat(arguments, results, expected, slack)}".strip()
    verdict = Verdict(Status.GREEN, remark, list(judgements.values()), {}, results, expected)
    if complaints := {name: j for name, j in judgements.items() if j.complaint}:
        verdict.status = Status.DRIFT
        _explain(verdict, complaints, untouched)

        def fits(answer: Mapping[str, Expected]) -> bool:
            left = against(answer)
            is_nearly = 0 < _count_wrong(left) <= _UNEXPLAINED * _count_wrong(judgements)
            return is_nearly or not any(judgement.complaint for judgement in left.values())

        with blaming_the_spec():
            if cause := spec.cause_of(case, arguments, results, fits):
                verdict.detail, verdict.extra["cause"] = f"{verdict.detail}. {cause}", cause
    return verdict


def _count_wrong(judgements: Mapping[str, Judgement]) -> int:
    return sum(int(each.errors.wrong.sum()) for each in judgements.values() if each.errors)


def _explain(
    verdict: Verdict, complaints: Mapping[str, Judgement], untouched: Untouched | None
) -> None:
    details = []
    for name, judgement in list(complaints.items())[:3]:
        errors, pattern = judgement.errors, ""
        assert errors is not None
        if errors.wrong.any():
            if untouched:
                errors.unwritten = np.atleast_1d(untouched(name, verdict.results[name].bits))
            pattern = errors.pattern()
        details.append(judgement.complaint + (f" ({pattern})" if pattern else ""))
        verdict.extra.setdefault("pattern", pattern)
        heat_map = HeatMap(output=name, shape=list(errors.wrong.shape), rows=errors.heat_map())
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
        elif due.bits.dtype.kind not in "iu":
            raise TypeError("an Exact holds bits: give it dtype.encode(values)")


def _wrong_shape(results: Results, expected: Mapping[str, Expected]) -> str:
    for name, result in results.items():
        due = expected[name]
        shape = (due.bits if isinstance(due, Exact) else due.value).shape
        if (result.dtype, result.shape) != (due.dtype, shape):
            return (
                f"{name} is {result.dtype} {list(result.shape)}, expected {due.dtype} {list(shape)}"
            )
    return ""


def _wrong_layout(results: Results, unit_strides: Mapping[str, int]) -> str:
    for name, axis in unit_strides.items():
        result = results[name]
        if result.bits.size and result.shape[axis] > 1 and result.steps[axis] != 1:
            return f"{name} has the strides {list(result.steps)}, expected 1 on axis {axis}"
    return ""


def _agrees(results: Results, expected: Mapping[str, Expected]) -> bool:
    if _wrong_shape(results, expected):
        return False
    return not any(judge(name, results[name].bits, expected[name]).complaint for name in results)


class OneCase(Spec):
    """A spec for many kernels on one case: it keeps the inputs, and a right answer once it has met
    one. It names no causes."""

    def __init__(self, spec: Spec) -> None:
        self.op, self.returns, self._spec = spec.op, spec.returns, spec
        self._arguments: dict[tuple[int, bool], Arguments] = {}
        self._answers: dict[bool, Mapping[str, Expected]] = {}

    def promise_of(self, case: Case) -> Promise | None:
        return self._spec.promise_of(case)

    def returns_of(self, arguments: Arguments) -> Sequence[str]:
        return self._spec.returns_of(arguments)

    def unit_strides(self, arguments: Arguments) -> Mapping[str, int]:
        return self._spec.unit_strides(arguments)

    def is_random(self, case: Case) -> bool:
        return self._spec.is_random(case)

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return self._spec.inputs(case, rng)

    def arguments(self, case: Case, seed: int) -> Arguments:
        if (seed, case.is_strict) not in self._arguments:
            self._arguments[seed, case.is_strict] = self._spec.arguments(case, seed)
        return self._arguments[seed, case.is_strict]

    def other_arguments(self, case: Case, seed: int) -> Arguments:
        return self._spec.other_arguments(case, seed)

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        """An op may have other right answers, so only its spec can say no."""
        known = self._answers.get(case.is_strict)
        if known is None or not _agrees(results, known):
            known = self._answers[case.is_strict] = self._spec.expect(case, arguments, results)
        return known


def said(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_LONGEST_MESSAGE]}"


def place_of(error: Exception) -> str:
    """The last line of the user's own file that the error passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame, line) for frame, line in frames if is_users_module(frame.f_globals)]
    return f" (at {Path(own[-1][0].f_code.co_filename).name}:{own[-1][1]})" if own else ""


def is_declined(error: Exception, kernel: Kernel) -> bool:
    """Whether the kernel itself said that it lacks this case. torch raises the same error for an
    operator that it lacks, and that is the kernel breaking."""
    last = error.__traceback__
    if not isinstance(error, NotImplementedError) or last is None:
        return False
    while last.tb_next:
        last = last.tb_next
    code = last.tb_frame.f_code
    if (module := str(last.tb_frame.f_globals.get("__name__"))) == "kernelproof.ops":
        return True  # one of our builds lacks the op, or declined it
    package = module.partition(".")[0]
    if dis.opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS":  # compiled code raised it
        return package == "kernelproof" and not hasattr(kernel, "__code__")
    if package in _FRAMEWORKS:
        return False
    is_installed = any(Path(code.co_filename).is_relative_to(folder) for folder in _INSTALLED)
    return not is_installed or package == str(getattr(kernel, "__module__", "")).partition(".")[0]
