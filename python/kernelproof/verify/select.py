"""Which cases a run holds."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

from kernelproof.catalog import all_specs
from kernelproof.catalog.lookup import specs_in
from kernelproof.errors import UsageError
from kernelproof.row import DECLINED, has_term
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.model_config import one_rank, read_model
from kernelproof.specs.models import Model
from kernelproof.specs.spec import Spec

SUITES = ("quick", "full", "production", "legacy")


@dataclass(frozen=True)
class Selection:
    suite: str = "quick"
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    names: frozenset[str] | None = None  # exactly these cases, from any suite
    seed: int = 0  # of the combinations, and of their sizes


@dataclass(frozen=True)
class Source:
    """Where the cases come from, if not from this package's own lists."""

    spec_file: Path | None = None
    model: Path | None = None
    ranks: int | None = None

    def specs(self) -> dict[str, Spec]:
        return specs_in(str(self.spec_file.absolute())) if self.spec_file else all_specs()

    def read_model(self) -> Model | None:
        if self.ranks is not None and not (self.model and self.ranks):
            raise UsageError("--tp needs --model, and 1 rank or more")
        return one_rank(read_model(self.model), self.ranks or 1) if self.model else None

    def flags(self) -> tuple[str, ...]:
        paths = {"--spec": self.spec_file, "--model": self.model}
        named = [(flag, str(path.absolute())) for flag, path in paths.items() if path]
        named += [("--tp", str(self.ranks))] * bool(self.ranks)
        return tuple(word for pair in named for word in pair)


def every_case(
    settings: Sequence[str] = (), source: Source | None = None, selection: Selection | None = None
) -> list[Case]:
    """The listed cases of all suites, and those that the axes give for this selection.

    Those that are tagged for it are repeated in each setting.
    """
    return in_settings(_cases_from(source or Source(), selection or Selection()), settings)


def _cases_from(source: Source, selection: Selection) -> list[Case]:
    specs, model = source.specs(), source.read_model()
    cases = [case for spec in specs.values() for case in cases_of(spec, model, selection)]
    if flags := source.flags():
        file = str(source.spec_file.absolute()) if source.spec_file else ""
        cases = [replace(case, spec_file=file, flags=flags) for case in cases]
    return cases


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
    repeated = []
    for case in cases:
        repeated.append(case)
        if SETTINGS in case.tags:
            repeated += [case.within(setting) for setting in (AFTER_OTHER_DATA, *settings)]
    return repeated


def select(cases: Sequence[Case], selection: Selection, terms: Collection[str] = ()) -> list[Case]:
    """At least one case."""
    return select_each([cases], selection, (), terms)[0]


def select_each(
    lists: Sequence[Sequence[Case]],
    selection: Selection,
    others: Sequence[Case] = (),
    terms: Collection[str] = (),
) -> list[list[Case]]:
    """From each target's cases, and at least one in all. `others` exist, but no target has them.

    `terms` are known to be valid, though they may match none of these cases.
    """
    _check_terms([case for cases in (*lists, others) for case in cases], selection, terms)
    chosen = [[case for case in cases if _is_selected(case, selection)] for cases in lists]
    if not any(chosen):
        among = f"the {selection.suite} suite" if selection.names is None else "those that failed"
        hint = "`kernelproof list` shows the cases."
        if any(_is_selected(case, selection) for case in others):
            hint = "The target cannot run those that match."
        raise UsageError(f"no case is selected among {among}. {hint}")
    return chosen


def terms_of_axes(
    specs: Iterable[Spec], selection: Selection, model: Model | None = None
) -> set[str]:
    """Those of its terms that name an axis's values."""
    every = [Combinations(spec, 0, model) for spec in specs]
    return {t for t in (*selection.only, *selection.skip) if any(c.is_term(t) for c in every)}


def _check_terms(cases: Sequence[Case], selection: Selection, valid: Collection[str]) -> None:
    """A term that matches nothing is a mistake, even beside one that does."""
    for flag, terms in (("--only", selection.only), ("--skip", selection.skip)):
        for term in terms:
            is_harmless = flag == "--skip" and term in (HARDENING, DECLINED)
            if not (is_harmless or term in valid or any(_matches(case, term) for case in cases)):
                raise UsageError(f"{flag} {term!r} matches no op, case or tag.{_hint(term, cases)}")


def _is_selected(case: Case, selection: Selection) -> bool:
    names = selection.names
    return (
        (selection.suite in case.suites if names is None else case.name in names)
        and (not selection.only or any(_matches(case, term) for term in selection.only))
        and not any(_matches(case, term) for term in selection.skip)
    )


def case_named(name: str, cases: Sequence[Case]) -> Case:
    by_name = {case.name: case for case in cases}
    words = re.split("[+/]", name)  # a combination's may come in any order
    for case in cases:
        if case.words and set(words) <= set(re.split("[+/]", case.name)):
            return case
    if name not in by_name:
        near = difflib.get_close_matches(name, by_name, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`kernelproof list --cases` shows them."
        raise UsageError(f"no case is named {name!r}. {hint}")
    return by_name[name]


def _matches(case: Case, term: str) -> bool:
    return has_term(case.name, case.tags, term)


def _hint(term: str, cases: Sequence[Case]) -> str:
    words = sorted({word for case in cases for word in (case.op, *case.tags)})
    near = difflib.get_close_matches(term, words, n=1)
    return f" Did you mean {near[0]}?" if near else " `kernelproof list` shows them."
