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
from kernelproof.impls.foreign.subjects import InProcess, device_for, foreign_impl
from kernelproof.numerics.approx import Approx, normal_cdf, sigmoid
from kernelproof.numerics.expected import Bounded, Exact, accumulated, after_rounding
from kernelproof.numerics.formats import (
    BF16,
    FLOATS,
    FP4,
    FP8,
    FP8_E5M2,
    FP16,
    FP32,
    INT8,
    INT32,
    INT64,
    UINT8,
)
from kernelproof.report import terminal
from kernelproof.row import DECLINED, Row, Status, exit_status
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import Case
from kernelproof.specs.faults import ignoring
from kernelproof.specs.kinds import layout_cases, row_cases
from kernelproof.specs.operand import OMITTED, read, updated, written
from kernelproof.specs.spec import Kernel, Mutants, Spec
from kernelproof.verify.pipeline import Plan, Task, verify
from kernelproof.verify.select import Selection, select
from kernelproof.verify.trial.rows import Options

__all__ = [
    "BF16",
    "FLOATS",
    "FP4",
    "FP8",
    "FP8_E5M2",
    "FP16",
    "FP32",
    "INT8",
    "INT32",
    "INT64",
    "OMITTED",
    "UINT8",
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
        [row] = _rows([self], kernel, arrays, device)
        if row.failed or row.is_unverified:
            raise AssertionError(terminal.describe(row))
        if row.status is not Status.GREEN:
            raise unittest.SkipTest(f"{row.status}: {row.detail}")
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
    cases = select(Selection(suite, tuple(only), tuple(skip), seed=seed, spec=spec))
    return [Check(spec, case, seed, slack, strict, DECLINED in skip) for case in cases]


def assert_passes(
    kernel: Kernel, op: str | Spec | Sequence[Check], *, arrays: str = "torch", device: str = "cpu"
) -> list[Row]:
    """Runs an op's quick suite, or the given checks. It passes when the command line would."""
    __tracebackhide__ = True
    rows = _rows(checks(op) if isinstance(op, str | Spec) else op, kernel, arrays, device)
    if exit_status(rows):
        raise AssertionError(terminal.outcome(rows))
    return rows


def _rows(chosen: Sequence[Check], kernel: Kernel, arrays: str, device: str) -> list[Row]:
    impl = foreign_impl(device_for(arrays, device), {check.case.op: kernel for check in chosen})
    if not callable(kernel):
        raise TypeError(f"the kernel is a {type(kernel).__name__}, expected a function")
    subject = InProcess(getattr(kernel, "__name__", type(kernel).__name__), impl)
    tasks = [
        Task(
            subject, [c.case], Options(c.seed, c.slack, strict=c.strict), c.may_be_declined, c.spec
        )
        for c in chosen
    ]
    return verify(Plan(tasks, in_process=True))
