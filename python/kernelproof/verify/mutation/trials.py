"""Runs an op's mutants through its quick suite, case by case, so that they share the work."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kernelproof.catalog import all_specs
from kernelproof.catalog.lookup import specs_in
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.numerics.expected import Expected
from kernelproof.row import Status
from kernelproof.specs.case import Case
from kernelproof.specs.promises import Promise
from kernelproof.specs.spec import Arguments, Kernel, Results, Spec
from kernelproof.verify.mutation import from_axes
from kernelproof.verify.mutation.common_rules import failed_by
from kernelproof.verify.mutation.mutant import Finding, Mutant, written_mutants
from kernelproof.verify.select import Selection, cases_of, in_settings, select
from kernelproof.verify.trial import run_trial
from kernelproof.verify.trial.verdict import Verdict, agrees

_MANY_ALIKE = {"edges", "model"}  # tags whose cases catch few bugs that no other case does


def quick_cases(spec: Spec, seed: int) -> list[Case]:
    selection = Selection("quick", seed=seed)
    cases = select(in_settings(cases_of(spec, None, selection), ()), selection)
    return sorted(cases, key=lambda case: (bool(case.words), bool(_MANY_ALIKE & set(case.tags))))


def try_mutants(mutants: Sequence[Mutant], seed: int, spec_file: str = "") -> list[Finding]:
    """They are all of one op."""
    spec = (specs_in(spec_file) if spec_file else all_specs())[mutants[0].op]
    kernels, findings = written_mutants(spec), [Finding(mutant, seed) for mutant in mutants]
    written = [finding for finding in findings if not finding.mutant.from_axes]
    generated = [finding for finding in findings if finding.mutant.from_axes]
    cases = quick_cases(spec, seed)
    for case in cases:
        shared = _OneCase(spec, case, seed)
        for finding in written:
            if finding.status is Status.GREEN:
                mutant = finding.mutant
                note(finding, case, shared.try_out(kernels[mutant], mutant.is_strict))
        _try_generated(spec, shared, generated if case.words else [])
    for finding in written:
        finding.failed_by = failed_by(spec, cases, _impl(spec, kernels[finding.mutant]), seed)
    return findings


def _try_generated(spec: Spec, shared: "_OneCase", findings: Sequence[Finding]) -> None:
    """All those that ignore one value are the same kernel in a case, so it runs once."""
    values, verdicts = shared.the_case.words.items(), {}
    for finding in findings:
        bug = from_axes.conditionals(spec)[finding.mutant]
        if finding.status is Status.GREEN and bug.ignored in values and bug.when in values:
            if bug.ignored not in verdicts:
                verdicts[bug.ignored] = shared.try_out(from_axes.ignoring(spec, bug.ignored), False)
            note(finding, shared.the_case, verdicts[bug.ignored])


def note(finding: Finding, case: Case, verdict: Verdict) -> None:
    is_excused = verdict.status is Status.SKIPPED and "notes" in verdict.extra
    if verdict.status is not Status.GREEN and not is_excused:
        finding.status, finding.case, finding.detail = verdict.status, case.name, verdict.detail


def _impl(spec: Spec, kernel: Kernel) -> Impl:
    return Impl(Host(), "hardware", {spec.op: kernel})


class _OneCase(Spec):
    """Keeps a case's inputs, and a right answer once it has met one. It names no causes."""

    def __init__(self, spec: Spec, case: Case, seed: int) -> None:
        self.op, self.returns, self.the_case = spec.op, spec.returns, case
        self._spec, self._seed = spec, seed
        self._arguments: dict[tuple[int, bool], Arguments] = {}
        self._answers: dict[bool, Mapping[str, Expected]] = {}

    def try_out(self, kernel: Kernel, strict: bool) -> Verdict:
        return run_trial(self, self.the_case, _impl(self, kernel), self._seed, strict=strict)

    def cases(self) -> Iterable[Case]:
        return [self.the_case]

    def promise_of(self, case: Case) -> Promise | None:
        return self._spec.promise_of(case)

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
        if known is None or not agrees(results, known):
            known = self._answers[case.is_strict] = self._spec.expect(case, arguments, results)
        return known
