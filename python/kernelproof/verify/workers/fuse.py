"""Gives up on an op of someone else's that takes its worker down case after case."""

from collections import Counter, defaultdict

from kernelproof.impls.base import Subject
from kernelproof.impls.program_subject import ProgramSubject
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.trial.rows import Options, Site, make_row
from kernelproof.verify.trial.verdict import Verdict

_LIMITS = {Status.LAUNCH_FAIL: (8, "crashed"), Status.TIMEOUT: (3, "hung")}


class Fuse:
    def __init__(self, subject: Subject, options: Options) -> None:
        self._subject, self._options = subject, options
        # A sweep of a program is there to find out which shapes hang.
        self._is_armed = not subject.is_ours and not isinstance(subject, ProgramSubject)
        self._losses: dict[str, Counter[Status]] = defaultdict(Counter)
        self._reasons: dict[str, str] = {}

    def note(self, row: Row) -> Row:
        losses = self._losses[row.family]
        if self._is_armed and "worker_lost" in row.extra:
            losses[row.status] += 1
            limit, what = _LIMITS[row.status]
            if losses[row.status] >= limit:
                self._reasons[row.family] = f"not run: {limit} cases in a row {what} before it"
        else:
            losses.clear()
        return row

    def row_instead_of(self, case: Case) -> Row | None:
        if case.op not in self._reasons:
            return None
        verdict = Verdict(Status.SKIPPED, self._reasons[case.op])
        return make_row(case, verdict, self._subject, Site(), self._options)
