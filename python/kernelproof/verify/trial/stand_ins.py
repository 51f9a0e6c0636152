"""What runs in the place of a combination that a kernel declines.

It is declined for a value or two, and the pairs among its other values may be in no other case. So
those are run in combinations that the kernel takes, built up from the plainest that it takes.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from kernelproof.row import Status
from kernelproof.specs.axes import DTYPE
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.combinations import Combinations
from kernelproof.verify.trial.verdict import DecidedError, Verdict

Words = Mapping[str, str]  # by axis


class StandIns:
    """For one kernel. It remembers which combinations that takes."""

    def __init__(self, combinations: Combinations, run: Callable[[Case], Verdict]) -> None:
        self._combinations, self._run = combinations, run
        self._taken: dict[str, bool] = {}

    def verdict(self, case: Case, declined: Verdict) -> Verdict:
        """The first failure among them. Else `declined`, with the names of those that passed."""
        try:
            names = self._cover(case.words)
        except DecidedError as failure:
            return failure.verdict
        return replace(declined, extra={**declined.extra, "instead": names})

    def _cover(self, words: Words) -> list[str]:
        base = next(filter(self._takes, self._plain_ones()), None)
        if base is None:
            return []
        # A value that the rules do not allow alone may still be taken beside another.
        wanted = {
            axis: word
            for axis, word in words.items()
            if word != base[axis] and self._takes({**base, axis: word}) is not False
        }
        parts, left = [base], list(wanted)
        while left:
            part = self._grown(base, {axis: wanted[axis] for axis in (*left, *wanted)})
            if all(part[axis] != wanted[axis] for axis in left):
                break
            parts.append(part)
            left = [axis for axis in left if part[axis] != wanted[axis]]
        return [case.name for case in map(self._combinations.at, parts[1:] or parts) if case]

    def _grown(self, base: Words, wanted: Words) -> Words:
        """With as many of these values as it takes together, the first ones first."""
        if self._takes({**base, **wanted}):
            return {**base, **wanted}
        for axis in (*wanted, *wanted):  # twice, as one may need a later one
            if self._takes(more := {**base, axis: wanted[axis]}):
                base = more
        return base

    def _plain_ones(self) -> Iterator[Words]:
        """In any dtype, and with another value on at most one other axis."""
        axes = self._combinations.axes
        plain = {axis.name: axis.words[0] for axis in axes}
        dtypes = [{DTYPE: word} for axis in axes if axis.name == DTYPE for word in axis.words]
        others = [{a.name: word} for a in axes if a.name != DTYPE for word in a.words[1:]]
        for other, dtype in itertools.product([{}, *others], dtypes or [{}]):
            yield plain | other | dtype

    def _takes(self, words: Words) -> bool | None:
        """None if that is no case."""
        case = self._combinations.at(words)
        if case is None or HARDENING in case.tags:
            return None
        if case.name not in self._taken:
            verdict = self._run(case)
            if verdict.status not in (Status.GREEN, Status.REJECTED, Status.SKIPPED):
                detail = f"declined, and as {case.name}: {verdict.detail}"
                raise DecidedError(replace(verdict, detail=detail, results={}, ran_instead=case))
            self._taken[case.name] = verdict.status is Status.GREEN
        return self._taken[case.name]
