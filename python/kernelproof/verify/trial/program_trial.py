"""Runs one case on a program. It has memory of its own, so there is nothing to guard."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelproof.catalog.lookup import spec_of
from kernelproof.impls.base import Impl
from kernelproof.impls.program import Problem, Program, no_room
from kernelproof.impls.program_subject import ProgramSubject
from kernelproof.row import NoAnswerError, Row, Status
from kernelproof.specs.case import AFTER_OTHER_DATA, Case
from kernelproof.specs.operand import Operand
from kernelproof.specs.promises import SAME_BITS
from kernelproof.verify.trial.rows import Options, conclude
from kernelproof.verify.trial.verdict import Verdict, judged


def answer_with_program(
    case: Case, subject: ProgramSubject, impl: Impl, options: Options, scratch: Path
) -> Row:
    subject.check_unchanged()
    program, problem = subject.program(impl.extra["device_id"]), subject.problem_of(case)
    try:
        folder = Path(tempfile.mkdtemp(prefix="case-", dir=scratch))
    except OSError as error:
        raise no_room(scratch, error.strerror) from error
    try:
        detail = "the program's variables cannot describe it"
        verdict = Verdict(Status.SKIPPED, detail, is_left_out=True)
        if problem:
            held = replace(options, strict=options.strict or subject.is_ours)
            with np.errstate(all="ignore"):
                verdict = _trial(case, problem, program, held, folder)
    except NoAnswerError as error:
        verdict = Verdict(error.status, str(error))
    impl = replace(impl, opened_on=program.ran_on() or impl.ran_on)
    return conclude(case, verdict, subject, impl, options)


def _trial(
    case: Case, problem: Problem, program: Program, options: Options, folder: Path
) -> Verdict:
    spec = spec_of(case)
    arguments = spec.arguments(case, options.seed)

    def run() -> Verdict:
        q, k, v = (arguments[name].bits for name in "qkv")
        results = {"out": Operand(case.dtype, program.attend(problem, q, k, v, folder))}
        return judged(spec, case, arguments, results, options.slack)

    verdict = run()
    # Starting a program takes seconds on a device, so only these cases are run twice.
    if verdict.status is Status.GREEN and case.setting == AFTER_OTHER_DATA:
        again = run()
        if differing := np.count_nonzero(again.results["out"].bits != verdict.results["out"].bits):
            detail = f"a second run gave other bits in {differing} elements"
            if options.strict or again.status is not Status.GREEN:
                return replace(
                    again, status=Status.FAULT, detail=f"{detail}. {again.detail}".strip()
                )
            verdict.note(SAME_BITS, detail)
    return verdict
