"""Runs an op's mutants through its quick suite, case by case, so that they share the work."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.row import Status
from kernelproof.run.mutation.common_rules import failed_by
from kernelproof.run.mutation.mutant import Finding, Mutant
from kernelproof.run.select import Selection, cases_of, in_settings, select
from kernelproof.specs import all_specs
from kernelproof.specs.case import Case
from kernelproof.specs.expected import Expected
from kernelproof.specs.lookup import specs_in
from kernelproof.specs.spec import Arguments, Results, Spec
from kernelproof.verify.trial import Verdict, run_trial

_MANY_ALIKE = {"edges", "model"}  # tags whose cases catch few bugs that no other case does


def quick_cases(spec: Spec, settings: Sequence[str] = ()) -> list[Case]:
    cases = select(in_settings(cases_of(spec), settings), Selection("quick"))
    return sorted(cases, key=lambda case: bool(_MANY_ALIKE & set(case.tags)))


def try_mutants(mutants: Sequence[Mutant], seed: int, spec_file: str = "") -> list[Finding]:
    """They are all of one op."""
    spec = (specs_in(spec_file) if spec_file else all_specs())[mutants[0].op]
    kernels, findings = spec.mutants(), [Finding(mutant, seed) for mutant in mutants]
    impls = {
        m: Impl(
            Host(), "hardware", {m.op: (kernels.bugs if m.is_bug else kernels.variants)[m.name]}
        )
        for m in mutants
    }
    cases = quick_cases(spec)
    for case in cases:
        shared = _OneCase(spec, case)
        for finding in findings:
            if finding.status is Status.GREEN:
                note(finding, case, shared.try_out(impls[finding.mutant], seed))
    for finding in findings:
        finding.failed_by = failed_by(spec, cases, impls[finding.mutant], seed)
    return findings


def note(finding: Finding, case: Case, verdict: Verdict) -> None:
    if verdict.status is not Status.GREEN:
        finding.status, finding.case, finding.detail = verdict.status, case.name, verdict.detail


class _OneCase(Spec):
    """Keeps a case's inputs, and a right answer once it has met one."""

    def __init__(self, spec: Spec, case: Case) -> None:
        self.op, self.returns = spec.op, spec.returns
        self._spec, self._case = spec, case
        self._arguments: dict[int, Arguments] = {}
        self._answer: Mapping[str, Expected] = {}

    def try_out(self, impl: Impl, seed: int) -> Verdict:
        verdict = run_trial(self, self._case, impl, seed)
        if verdict.status is Status.GREEN:
            self._answer = verdict.expected
        elif self._answer:  # an op may have other right answers, so only its spec can say no
            verdict = run_trial(self._spec, self._case, impl, seed)
        return verdict

    def cases(self) -> Iterable[Case]:
        return [self._case]

    def inputs(self, case: Case, rng: np.random.Generator) -> Arguments:
        return self._spec.inputs(case, rng)

    def arguments(self, case: Case, seed: int) -> Arguments:
        if seed not in self._arguments:
            self._arguments[seed] = self._spec.arguments(case, seed)
        return self._arguments[seed]

    def expect(self, case: Case, arguments: Arguments, results: Results) -> Mapping[str, Expected]:
        return self._answer or self._spec.expect(case, arguments, results)
