"""Runs an op's mutants through its quick suite, case by case, so that they share the work."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelproof.catalog.lookup import specs_in
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl
from kernelproof.impls.foreign.subjects import InProcess
from kernelproof.numerics.expected import Exact
from kernelproof.numerics.formats import Array
from kernelproof.row import Row, Status
from kernelproof.specs.case import SETTINGS, Case
from kernelproof.specs.spec import Arguments, Kernel, Spec
from kernelproof.verify.mutation.mutant import (
    Finding,
    Mutant,
    Value,
    conditionals,
    ignoring,
    written_mutants,
)
from kernelproof.verify.pipeline import Plan, Task, verify
from kernelproof.verify.select import Selection, select
from kernelproof.verify.trial.rig import FINITE_POISON, Rig, fetched
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.trial.verdict import OneCase, Verdict

_MANY_ALIKE = {"edges", "model"}  # tags whose cases catch few bugs that no other case does


def quick_cases(spec: Spec, seed: int) -> list[Case]:
    cases = select(Selection(seed=seed, spec=spec))
    return sorted(cases, key=lambda case: (bool(case.words), bool(_MANY_ALIKE & set(case.tags))))


def try_mutants(mutants: Sequence[Mutant], seed: int, spec_file: str = "") -> list[Finding]:
    """They are all of one op."""
    spec = specs_in(spec_file)[mutants[0].op]
    kernels, findings = written_mutants(spec), [Finding(mutant, seed) for mutant in mutants]
    written = [finding for finding in findings if not finding.mutant.from_axes]
    generated = [finding for finding in findings if finding.mutant.from_axes]
    cases = quick_cases(spec, seed)
    bugs = conditionals(spec)
    for case in cases:
        # All those that ignore one value are the same kernel in a case, so it runs once.
        values, alike = case.words.items(), dict[Value, list[Finding]]()
        for finding in generated if values else ():
            ignored, when = bugs[finding.mutant]
            if finding.status is Status.GREEN and ignored in values and when in values:
                alike.setdefault(ignored, []).append(finding)
        trials = [(kernels[f.mutant], [f]) for f in written if f.status is Status.GREEN]
        trials += [(ignoring(spec, value), own) for value, own in alike.items()]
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


def _is_allclose(got: Array, value: Array) -> bool:
    """A cache may hold NaN where the op writes nothing, and a right kernel leaves it there."""
    return bool(np.allclose(got, value, rtol=1e-2, atol=1e-2, equal_nan=True))


def _is_parallel(got: Array, value: Array) -> bool:
    got, value = (x[np.isfinite(value)].astype(np.float64) for x in (got, value))
    return bool(got @ value >= 0.999 * np.linalg.norm(got) * np.linalg.norm(value) > 0)


RULES = {"allclose": _is_allclose, "cosine": _is_parallel}


def failed_by(spec: Spec, cases: Sequence[Case], impl: Impl, seed: int) -> dict[str, bool]:
    """What the checks in common use make of a kernel, on our own plain case in each dtype."""
    plain = [case for case in cases if SETTINGS in case.tags and not case.setting] or cases[:3]
    with np.errstate(all="ignore"):
        calls = [_outputs(spec, case, spec.arguments(case, seed), impl) for case in plain]
        return {
            name: not all(call and all(rule(*pair) for pair in call) for call in calls)
            for name, rule in RULES.items()
        }


def _outputs(spec: Spec, case: Case, arguments: Arguments, impl: Impl) -> list[tuple[Array, Array]]:
    """Each output beside its reference. None at all if the call raised or gave another shape."""
    with Rig(impl.device, arguments) as rig:
        attempt = rig.attempt(impl.functions[spec.op], FINITE_POISON)
        if attempt.error:
            return []
        try:
            names = spec.returns_of(arguments)
            results = attempt.outputs | fetched(names, attempt.returned, impl.device.fetch)
        except TypeError:
            return []
    pairs = [
        (results[name].values, due.dtype.decode(due.bits) if isinstance(due, Exact) else due.value)
        for name, due in spec.expect(case, arguments, results).items()
    ]
    return pairs if all(got.shape == value.shape for got, value in pairs) else []
