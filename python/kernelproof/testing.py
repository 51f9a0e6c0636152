"""The verifier inside your own tests, and the pieces that a `kernelproof.Spec` is made of.

    @pytest.mark.parametrize("check", testing.checks("rms_norm"), ids=str)
    def test_rms_norm(check):
        check(my_rms_norm)

The verdicts are those of `kernelproof verify --impl`, but the kernel runs in this process.
"""

import unittest
from collections.abc import Sequence
from dataclasses import dataclass

from kernelproof.catalog import all_specs
from kernelproof.errors import UsageError
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.foreign.subjects import device_for, foreign_impl
from kernelproof.numerics.approx import Approx, normal_cdf, sigmoid
from kernelproof.numerics.expected import Bounded, Exact, accumulated, after_rounding
from kernelproof.numerics.formats import BF16, FLOATS, FP4, FP8, FP8_E5M2, FP16, FP32, INT32, INT64
from kernelproof.report import terminal
from kernelproof.row import DECLINED, Row, Status, exit_status, leave_out_declined
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import Case
from kernelproof.specs.faults import ignoring
from kernelproof.specs.kinds import layout_cases, row_cases
from kernelproof.specs.operand import OMITTED, read, updated, written
from kernelproof.specs.spec import Kernel, Mutants, Spec
from kernelproof.verify.select import Selection, cases_of, in_settings, select, terms_of_axes
from kernelproof.verify.simulated_rows import spread_simulator
from kernelproof.verify.trial.rows import Options, Site, make_row, verdict_on

__all__ = [
    "BF16",
    "FLOATS",
    "FP4",
    "FP8",
    "FP8_E5M2",
    "FP16",
    "FP32",
    "INT32",
    "INT64",
    "OMITTED",
    "Approx",
    "Axis",
    "Bounded",
    "Check",
    "Exact",
    "Mutants",
    "accumulated",
    "after_rounding",
    "assert_passes",
    "checks",
    "ignoring",
    "layout_cases",
    "normal_cdf",
    "read",
    "row_cases",
    "sigmoid",
    "updated",
    "written",
]


class _Function(Subject):
    backend, is_ours = "impl", False

    def __init__(self, op: str, kernel: Kernel, arrays: str, device: str) -> None:
        self.name = getattr(kernel, "__name__", type(kernel).__name__)
        self._impl = foreign_impl(device_for(arrays, device), {op: kernel})
        if not self._impl.functions:
            raise TypeError(f"the kernel is a {type(kernel).__name__}, expected a function")

    def open(self, device: int) -> Impl:
        return self._impl

    def artifact_sha256(self, op: str) -> str:
        return ""

    def replay_flags(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Check:
    """One case of one op. Its `str` is the case's name."""

    spec: Spec
    case: Case
    seed: int = 0
    slack: float = 1.0
    strict: bool = False
    may_be_declined: bool = False

    def __str__(self) -> str:
        return self.case.name

    def __call__(self, kernel: Kernel, *, arrays: str = "torch", device: str = "cpu") -> Row:
        """Raises AssertionError unless the case passes or needs no verdict, which is a skip."""
        __tracebackhide__ = True
        row = self._row(_Function(self.case.op, kernel, arrays, device))
        if row.failed or row.is_unverified:
            raise AssertionError(terminal.describe(row))
        if row.status is not Status.GREEN:
            raise unittest.SkipTest(f"{row.status}: {row.detail}")
        return row

    def _row(self, subject: Subject) -> Row:
        impl, options = subject.open(0), Options(self.seed, self.slack, strict=self.strict)
        verdict = verdict_on(self.spec, self.case, impl, subject, options)
        row = make_row(self.case, verdict, subject, Site(impl.device.name, impl.ran_on), options)
        row.replay = ""  # no command can name a function of this process
        if self.may_be_declined:
            leave_out_declined([row])
        return row


def checks(
    op: str | Spec,
    *,
    suite: str = "quick",
    only: str | Sequence[str] = (),
    skip: str | Sequence[str] = (),
    seed: int = 0,
    slack: float = 1.0,
    strict: bool = False,
) -> list[Check]:
    """A check for each case of an op, which is one of ours by name or a Spec of your own."""
    if not isinstance(op, Spec) and op not in all_specs():
        raise UsageError(f"{op!r} is neither a Spec nor one of {', '.join(all_specs())}")
    if not 0 < slack < float("inf"):
        raise UsageError(f"slack is {slack!r}, expected a number above 0")
    spec = op if isinstance(op, Spec) else all_specs()[op]
    only, skip = (terms.split(",") if isinstance(terms, str) else terms for terms in (only, skip))
    selection = Selection(suite, tuple(only), tuple(skip), seed=seed)
    known = in_settings(cases_of(spec, None, selection), ())
    cases = select(known, selection, terms_of_axes([spec], selection))
    return [Check(spec, case, seed, slack, strict, DECLINED in skip) for case in cases]


def assert_passes(
    kernel: Kernel, op: str | Spec | Sequence[Check], *, arrays: str = "torch", device: str = "cpu"
) -> list[Row]:
    """Runs an op's quick suite, or the given checks. It passes when the command line would."""
    __tracebackhide__ = True
    chosen = checks(op) if isinstance(op, str | Spec) else op
    subjects = {op: _Function(op, kernel, arrays, device) for op in {c.case.op for c in chosen}}
    rows = [check._row(subjects[check.case.op]) for check in chosen]
    spread_simulator(rows)
    if exit_status(rows):
        raise AssertionError(f"{terminal.failures(rows)}\n\n{terminal.summary(rows)}".lstrip())
    return rows
