"""Runs one case on a program. It has memory of its own, so there is nothing to guard."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from kernelproof.impls.program import Problem, Program, ProgramError, no_room
from kernelproof.impls.program_subject import ProgramSubject
from kernelproof.row import Row, Status
from kernelproof.specs.case import AFTER_OTHER_DATA, Case
from kernelproof.specs.lookup import spec_of
from kernelproof.specs.operand import Operand
from kernelproof.verify.judge import judge
from kernelproof.verify.rows import Options, Site, conclude
from kernelproof.verify.trial import Verdict


def answer_with_program(
    case: Case, subject: ProgramSubject, device: int, site: Site, options: Options, scratch: Path
) -> Row:
    subject.check_unchanged()
    program, problem = subject.program(device), subject.problem_of(case)
    try:
        folder = Path(tempfile.mkdtemp(prefix="case-", dir=scratch))
    except OSError as error:
        raise no_room(scratch, error.strerror) from error
    try:
        verdict = Verdict(Status.SKIPPED, "the program's variables cannot describe it")
        if problem:
            with np.errstate(all="ignore"):
                verdict = _trial(case, problem, program, options, folder)
    except ProgramError as error:
        verdict = Verdict(error.status, str(error))
    site = replace(site, ran_on=subject.ran_on_after(program))
    return conclude(case, verdict, subject, site, options)


def _trial(
    case: Case, problem: Problem, program: Program, options: Options, folder: Path
) -> Verdict:
    spec = spec_of(case)
    arguments = spec.arguments(case, options.seed)
    q, k, v = (arguments[name].bits for name in "qkv")
    out = program.attend(problem, q, k, v, folder)

    results = {"out": Operand(case.dtype, out)}
    judgement = judge("out", out, spec.expect(case, arguments, results)["out"], options.slack)
    verdict = Verdict(Status.GREEN, judgement.complaint, [judgement], results=results)
    if judgement.complaint:
        verdict.status = Status.DRIFT
        if (errors := judgement.errors) and errors.wrong.any():
            heat_map = {"output": "out", "shape": list(out.shape), "rows": errors.heat_map()}
            verdict.extra = {"pattern": errors.pattern(), "heat_map": heat_map}
            verdict.detail += f" ({errors.pattern()})" if errors.pattern() else ""

    # Starting a program takes seconds on a device, so only these cases are run twice.
    elif case.setting == AFTER_OTHER_DATA:
        again = program.attend(problem, q, k, v, folder)
        if differing := np.count_nonzero(again != out):
            verdict.status = Status.FAULT
            verdict.detail = f"a second run gave other bits in {differing} elements"
    return verdict
