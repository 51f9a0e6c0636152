"""Runs an op's mutants through its quick suite, case by case, so that they share the work."""

from collections.abc import Sequence
from dataclasses import replace

from kernelproof.catalog import all_specs
from kernelproof.catalog.lookup import specs_in
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.impls.foreign.subjects import InProcess
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Kernel, Spec
from kernelproof.verify.mutation import from_axes
from kernelproof.verify.mutation.common_rules import failed_by
from kernelproof.verify.mutation.mutant import Finding, Mutant, written_mutants
from kernelproof.verify.pipeline import Plan, Task, verify
from kernelproof.verify.select import Selection, select
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.trial.verdict import OneCase, Verdict

_MANY_ALIKE = {"edges", "model"}  # tags whose cases catch few bugs that no other case does


def quick_cases(spec: Spec, seed: int) -> list[Case]:
    cases = select(Selection(seed=seed, spec=spec))
    return sorted(cases, key=lambda case: (bool(case.words), bool(_MANY_ALIKE & set(case.tags))))


def try_mutants(mutants: Sequence[Mutant], seed: int, spec_file: str = "") -> list[Finding]:
    """They are all of one op."""
    spec = (specs_in(spec_file) if spec_file else all_specs())[mutants[0].op]
    kernels, findings = written_mutants(spec), [Finding(mutant, seed) for mutant in mutants]
    written = [finding for finding in findings if not finding.mutant.from_axes]
    generated = [finding for finding in findings if finding.mutant.from_axes]
    cases = quick_cases(spec, seed)
    bugs = from_axes.conditionals(spec) if generated else {}
    for case in cases:
        # All those that ignore one value are the same kernel in a case, so it runs once.
        values, alike = case.words.items(), dict[from_axes.Value, list[Finding]]()
        for finding in generated if values else ():
            bug = bugs[finding.mutant]
            if finding.status is Status.GREEN and bug.ignored in values and bug.when in values:
                alike.setdefault(bug.ignored, []).append(finding)
        trials = [(kernels[f.mutant], [f]) for f in written if f.status is Status.GREEN]
        trials += [(from_axes.ignoring(spec, value), own) for value, own in alike.items()]
        _try(spec, case, seed, trials)
    for finding in written:
        finding.failed_by = failed_by(spec, cases, _impl(spec, kernels[finding.mutant]), seed)
    return findings


def _try(spec: Spec, case: Case, seed: int, trials: Sequence[tuple[Kernel, list[Finding]]]) -> None:
    """Without its words the case is no combination, so nothing stands in for it if declined."""
    shared, cases, tasks = OneCase(spec), [replace(case, words={})], []
    for kernel, (finding, *_) in trials:
        subject = InProcess(finding.mutant.name, _impl(spec, kernel))
        options = Options(seed, strict=finding.mutant.is_strict)
        tasks.append(Task(subject, cases, options, spec=shared))
    for (_, findings), row in zip(trials, verify(Plan(tasks, in_process=True)), strict=True):
        for finding in findings:
            note(finding, case, row)


def note(finding: Finding, case: Case, verdict: Verdict | Row) -> None:
    is_excused = verdict.status is Status.SKIPPED and "notes" in verdict.extra
    if verdict.status is not Status.GREEN and not is_excused:
        finding.status, finding.case, finding.detail = verdict.status, case.name, verdict.detail


def _impl(spec: Spec, kernel: Kernel) -> Impl:
    return Impl(Host(), "hardware", {spec.op: kernel})
