"""The verifier inside your own tests, and the pieces that a `kernelproof.Spec` is made of.

    @pytest.mark.parametrize("check", testing.checks("rms_norm"), ids=str)
    def test_rms_norm(check):
        check(my_rms_norm)

The verdicts are those of `kernelproof verify --impl`, but the kernel runs in this process.
On a host with no GPU, importing this makes the simulator torch's "cuda" device.
"""

import unittest
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kernelproof.catalog import all_specs
from kernelproof.errors import Inconclusive, UsageError
from kernelproof.impls.foreign.subjects import InProcess, device_for, foreign_impl
from kernelproof.impls.npu import with_narrow_arguments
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
    dtype_named,
)
from kernelproof.report import terminal
from kernelproof.row import DECLINED, Row, Status, exit_status
from kernelproof.sim import takeover
from kernelproof.specs.axes import Axis
from kernelproof.specs.case import AFTER_OTHER_DATA, Case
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
    "Inconclusive",
    "Mutants",
    "accumulated",
    "add_rule",
    "after_rounding",
    "assert_matches",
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

takeover.stand_by(
    'this host has no GPU, so "cuda" is kernelproof\'s simulator. Only what runs inside '
    "kernelproof.testing's checks is reported. To check it all, run `kernelproof sim -- ...`"
)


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
    _check_slack(slack)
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


def assert_matches(
    kernel: Kernel,
    reference: Kernel,
    /,
    *args: Any,
    grad: bool = False,
    tf32: bool = False,
    accumulator: Any = None,
    slack: float = 1.0,
    **kwargs: Any,
) -> Row:
    """Holds `kernel(*args, **kwargs)` to a reference in torch, within bounds that follow from it.

    Raises AssertionError if it fails, and Inconclusive if a wrong kernel would have passed too.
    `grad` judges the gradients as well. `tf32`, and a 16-bit torch dtype as the `accumulator`,
    allow those in its products and sums. The arguments stay as they are.
    """
    __tracebackhide__ = True
    from kernelproof.matching.call import Call
    from kernelproof.matching.spec import OneCall, watched
    from kernelproof.matching.traced import Traced

    for name, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function):
            raise TypeError(f"the {name} is a {type(function).__name__}, expected a function")
    _check_slack(slack)
    narrow = dtype_named(str(accumulator or "float32").removeprefix("torch."), 0)
    if narrow not in FLOATS:
        raise UsageError(
            f"accumulator is {accumulator!r}, expected torch.float16 or torch.bfloat16"
        )
    traced = Traced(Call(reference, args, kwargs, grad, tf32, narrow))
    spec, first = OneCall(traced), next(iter(traced.answer.expected.values()))
    shape = (first.bits if isinstance(first, Exact) else first.value).shape
    case = Case(spec.op, spec.op, first.dtype, shape, setting=AFTER_OTHER_DATA)
    function = watched(kernel)
    function.__name__ = getattr(kernel, "__name__", type(kernel).__name__)
    [row] = _rows([Check(spec, case, slack=slack)], function, "torch", traced.device)
    if row.extra.get("inconclusive"):
        raise Inconclusive(row.detail.removeprefix("inconclusive: "))
    if row.status is not Status.GREEN:
        raise AssertionError(terminal.describe(row))
    return row


def add_rule(op: Any, formula: Callable[..., Any]) -> None:
    """Has references take an operator, such as `torch.ops.mine.gate`, as this formula in torch."""
    import torch

    from kernelproof.torch.traced.step import FORMULAS

    op = getattr(op, "_opoverload", op)  # of a torch.library.custom_op
    if not isinstance(op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        raise TypeError(f"{op!r} is no operator. Give one from torch.ops.")
    FORMULAS[op] = formula


def _check_slack(slack: float) -> None:
    if not 0 < slack < float("inf"):
        raise UsageError(f"slack is {slack!r}, expected a number above 0")


def _rows(chosen: Sequence[Check], kernel: Kernel, arrays: str, device: str) -> list[Row]:
    if not callable(kernel):
        raise TypeError(f"the kernel is a {type(kernel).__name__}, expected a function")
    place = device_for(arrays, device)
    impl = foreign_impl(place, {check.case.op: kernel for check in chosen})
    subject = InProcess(getattr(kernel, "__name__", type(kernel).__name__), impl)

    def cases_of(check: Check) -> list[Case]:
        is_for_cann = str(device).startswith("npu") and check.spec is all_specs().get(check.case.op)
        return with_narrow_arguments([check.case]) if is_for_cann else [check.case]

    tasks = [
        Task(
            subject,
            cases_of(c),
            Options(c.seed, c.slack, strict=c.strict),
            c.may_be_declined,
            c.spec,
        )
        for c in chosen
    ]
    try:
        return verify(Plan(tasks, in_process=True))
    finally:
        place.leave()
