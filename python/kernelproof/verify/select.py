"""Which cases a run holds."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from kernelproof.catalog.lookup import specs_in
from kernelproof.errors import UsageError
from kernelproof.impls.base import Subject
from kernelproof.models.cases import summary
from kernelproof.models.coverage import LACKING, UNCOVERED, Coverage, suits
from kernelproof.models.parts import Anatomy
from kernelproof.models.reading import read_model
from kernelproof.row import DECLINED, has_term
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.models import Model
from kernelproof.specs.reference import Reference
from kernelproof.specs.spec import Spec
from kernelproof.verify.lookup import reference_spec

SUITES = ("quick", "full", "production", "legacy")


@dataclass(frozen=True)
class Selection:
    suite: str = "quick"
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    failed: bool = False  # only the last report's failures, which the plan turns into `names`
    names: frozenset[str] | None = None  # exactly these cases, from any suite
    seed: int = 0  # of the combinations, and of their sizes

    # Where the cases come from, if not from the catalog's own lists.
    spec: Path | Spec | None = None
    reference: Reference | None = None
    model: Path | None = None
    tp: int | None = None

    @property
    def spec_file(self) -> Path | None:
        return self.spec.absolute() if isinstance(self.spec, Path) else None

    def specs(self) -> dict[str, Spec]:
        spec = reference_spec(self.reference) if self.reference else self.spec
        if isinstance(spec, Spec):
            return {spec.op: spec}
        return specs_in(str(self.spec_file or ""))

    @cached_property
    def anatomy(self) -> Anatomy | None:
        if self.tp is not None and not (self.model and self.tp):
            raise UsageError("--tp needs --model, and 1 rank or more")
        return read_model(self.model, self.tp or 1) if self.model else None

    @cached_property
    def coverage(self) -> Coverage | None:
        """Of the model by our ops. A user's spec says nothing of the rest of it."""
        if not self.anatomy or self.spec or self.reference:
            return None
        return Coverage(self.anatomy, self.takes, self.skips)

    def models_for(self, op: str) -> Sequence[Model | None]:
        """The op has combinations for each."""
        if not self.coverage:
            return [summary(self.anatomy) if self.anatomy else None]
        views = (proof.views.get(op) for proof in self.coverage.proofs.values())
        return list(dict.fromkeys(filter(None, views)))

    def combinations(self, op: str) -> list[Combinations]:
        return [Combinations(self.specs()[op], self.seed, model) for model in self.models_for(op)]

    def takes(self, case: Case) -> bool:
        return (
            (self.suite in case.suites if self.names is None else case.name in self.names)
            and (not self.only or any(_matches(case, term) for term in self.only))
            and not self.skips(case)
        )

    def skips(self, case: Case) -> bool:
        return any(_matches(case, term) for term in self.skip)


def every_case(selection: Selection | None = None) -> list[Case]:
    """The listed cases of all suites, and those that the axes give for this selection."""
    selection = selection or Selection()
    if selection.reference:
        return reference_spec(selection.reference).cases(selection.seed)
    specs, file = selection.specs(), selection.spec_file
    if selection.coverage:
        cases = _of_parts(selection.coverage, selection)
    else:
        model = summary(selection.anatomy) if selection.anatomy else None
        cases = [case for spec in specs.values() for case in cases_of(spec, model, selection)]
    folder = selection.model and selection.model.absolute()
    sources = {"--spec": file, "--model": folder, "--tp": selection.tp}
    if flags := tuple(word for flag, it in sources.items() if it for word in (flag, str(it))):
        cases = [replace(case, spec_file=str(file or ""), flags=flags) for case in cases]
    return in_settings(cases, ())


def _of_parts(coverage: Coverage, selection: Selection) -> list[Case]:
    cases = []
    for part, proof in coverage.proofs.items():
        cases += proof.cases
        for op, view in proof.views.items():
            combined = _combined(selection.specs()[op], view, selection)
            cases += [replace(case, tags=(*case.tags, part.kind)) for case in combined]
    return list({case.name: case for case in cases}.values())


def cases_of(
    spec: Spec, model: Model | None = None, selection: Selection | None = None
) -> list[Case]:
    try:
        cases = list(spec.cases_for(model) if model else spec.cases())
        if model:  # all in the model's own dtype are quick, its prefill too
            cases = [replace(c, suites=QUICK) if c.dtype == model.dtype else c for c in cases]
        cases += _combined(spec, model, selection or Selection())
        name, count = max(
            Counter(c.name for c in cases).items(), key=itemgetter(1), default=("", 0)
        )
    except Exception as error:  # the spec may be a user's
        said = f"{type(error).__name__}: {error}"
        raise UsageError(f"the spec of {spec.op} cannot list its cases: {said}") from error
    if count > 1:
        raise UsageError(f"{count} cases are named {name}. Each needs its own label or dtype.")
    return cases


def _combined(spec: Spec, model: Model | None, selection: Selection) -> list[Case]:
    combinations = Combinations(spec, selection.seed, model)
    if selection.names is None:
        return combinations.cases(selection.suite, selection.only, selection.skip)
    named = filter(None, map(combinations.named, sorted(selection.names)))
    return list({case.name: case for case in named}.values())


def in_settings(cases: Iterable[Case], settings: Sequence[str]) -> list[Case]:
    """Those that are tagged for it are repeated in each setting."""
    repeated = []
    for case in cases:
        repeated.append(case)
        if SETTINGS in case.tags:
            repeated += [case.within(setting) for setting in (AFTER_OTHER_DATA, *settings)]
    return repeated


def select(selection: Selection) -> list[Case]:
    """At least one case."""
    return select_each([None], selection)[0]


def select_each(subjects: Sequence[Subject | None], selection: Selection) -> list[list[Case]]:
    """Of each subject's own cases, and at least one in all."""
    known = every_case(selection)
    lists = [_own(subject, known) for subject in subjects]
    gaps = list(selection.coverage.gaps.values()) if selection.coverage else []
    _check_terms([case for cases in (*lists, known, gaps) for case in cases], selection)
    chosen = [
        [c for c in cases if selection.takes(c) and (not subject or suits(c, subject.is_simulated))]
        for subject, cases in zip(subjects, lists, strict=True)
    ]
    if not any(chosen):
        among = f"the {selection.suite} suite" if selection.names is None else "those that failed"
        hint = "`kernelproof list` shows the cases."
        if any(map(selection.takes, known)):
            hint = "The target cannot run those that match."
        raise UsageError(f"no case is selected among {among}. {hint}")
    return chosen


def _own(subject: Subject | None, known: list[Case]) -> list[Case]:
    if subject is None:
        return known
    plain = [case for case in known if case.words or case.reference or not case.setting]
    return subject.own_cases(in_settings(plain, subject.settings))


def _check_terms(cases: Sequence[Case], selection: Selection) -> None:
    """A term that matches nothing is a mistake, even beside one that does."""
    general = (HARDENING, DECLINED, *((UNCOVERED, LACKING) if selection.coverage else ()))
    skip = [term for term in selection.skip if term not in general]
    for flag, terms in (("--only", selection.only), ("--skip", skip)):
        for term in (term for term in terms if not any(_matches(case, term) for case in cases)):
            combinations = (each for op in selection.specs() for each in selection.combinations(op))
            if not any(each.is_term(term) for each in combinations):
                words = sorted({word for case in cases for word in (case.op, *case.tags)})
                hint = _hint(term, words, "list")
                raise UsageError(f"{flag} {term!r} matches no op, case or tag. {hint}")


def case_named(name: str, selection: Selection, subject: Subject | None = None) -> Case:
    op, _, label = name.partition("/")
    if label.startswith("with+") and op in selection.specs():
        combinations = selection.combinations(op)
        if combinations and not any(each.named(name) for each in combinations):
            why = f"{combinations[0].fault_in(name)} `kernelproof list --axes` shows them."
            raise UsageError(f"no case is named {name!r}. {why}")
    cases = _own(subject, every_case(replace(selection, names=frozenset([name]))))
    words = re.split("[+/]", name)  # a combination's may come in any order
    for case in cases:
        if case.words and set(words) <= set(re.split("[+/]", case.name)):
            return case
    by_name = {case.name: case for case in cases}
    if name not in by_name:
        raise UsageError(f"no case is named {name!r}. {_hint(name, by_name, 'list --cases')}")
    return by_name[name]


def _matches(case: Case, term: str) -> bool:
    return has_term(case.name, case.tags, term)


def _hint(given: str, known: Iterable[str], command: str) -> str:
    near = difflib.get_close_matches(given, known, n=1)
    return f"Did you mean {near[0]}?" if near else f"`kernelproof {command}` shows them."
