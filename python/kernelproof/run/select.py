"""Which cases a run holds."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.specs import all_specs
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, QUICK, SETTINGS, Case
from kernelproof.specs.lookup import specs_in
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


@dataclass(frozen=True)
class Source:
    """Where the cases come from, if not from this package's own lists."""

    spec_file: Path | None = None
    model: Path | None = None
    ranks: int | None = None

    def flags(self) -> tuple[str, ...]:
        paths = {"--spec": self.spec_file, "--model": self.model}
        named = [(flag, str(path.absolute())) for flag, path in paths.items() if path]
        named += [("--tp", str(self.ranks))] * bool(self.ranks)
        return tuple(word for pair in named for word in pair)


def every_case(settings: Sequence[str] = (), source: Source | None = None) -> list[Case]:
    """Of all suites, with those that are tagged for it repeated in each setting."""
    source, model = source or Source(), None
    if source.ranks is not None and not (source.model and source.ranks):
        raise UsageError("--tp needs --model, and 1 rank or more")
    if source.model:
        model = one_rank(read_model(source.model), source.ranks or 1)
    file = str(source.spec_file.absolute()) if source.spec_file else ""
    specs = specs_in(file) if file else all_specs()
    cases = [case for spec in specs.values() for case in cases_of(spec, model)]
    if flags := source.flags():
        cases = [replace(case, spec_file=file, flags=flags) for case in cases]
    return in_settings(cases, settings)


def cases_of(spec: Spec, model: Model | None = None) -> list[Case]:
    try:
        cases = list(spec.cases_for(model) if model else spec.cases())
        name, count = max(
            Counter(c.name for c in cases).items(), key=itemgetter(1), default=("", 0)
        )
    except Exception as error:  # the spec may be a user's
        said = f"{type(error).__name__}: {error}"
        raise UsageError(f"the spec of {spec.op} cannot list its cases: {said}") from error
    if count > 1:
        raise UsageError(f"{count} cases are named {name}. Each needs its own label or dtype.")
    if model:  # all in the model's own dtype are quick, its prefill too
        return [replace(c, suites=QUICK) if c.dtype == model.dtype else c for c in cases]
    return cases


def in_settings(cases: Iterable[Case], settings: Sequence[str]) -> list[Case]:
    repeated = []
    for case in cases:
        repeated.append(case)
        if SETTINGS in case.tags:
            repeated += [case.within(setting) for setting in (AFTER_OTHER_DATA, *settings)]
    return repeated


def select(cases: Sequence[Case], selection: Selection) -> list[Case]:
    """At least one case."""
    return select_each([cases], selection)[0]


def select_each(
    lists: Sequence[Sequence[Case]], selection: Selection, others: Sequence[Case] = ()
) -> list[list[Case]]:
    """From each target's cases, and at least one in all. `others` exist, but no target has them."""
    _check_terms([case for cases in (*lists, others) for case in cases], selection)
    chosen = [[case for case in cases if _is_selected(case, selection)] for cases in lists]
    if not any(chosen):
        among = f"the {selection.suite} suite" if selection.names is None else "those that failed"
        hint = "`kernelproof list` shows the cases."
        if any(_is_selected(case, selection) for case in others):
            hint = "The target cannot run those that match."
        raise UsageError(f"no case is selected among {among}. {hint}")
    return chosen


def _check_terms(cases: Sequence[Case], selection: Selection) -> None:
    """A term that matches nothing is a mistake, even beside one that does."""
    for flag, terms in (("--only", selection.only), ("--skip", selection.skip)):
        for term in terms:
            is_harmless = (flag, term) == ("--skip", HARDENING)  # a model's cases have none
            if not is_harmless and not any(_matches(case, term) for case in cases):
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
    if name not in by_name:
        near = difflib.get_close_matches(name, by_name, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`kernelproof list --cases` shows them."
        raise UsageError(f"no case is named {name!r}. {hint}")
    return by_name[name]


def _matches(case: Case, term: str) -> bool:
    return term in case.name or any(term in tag for tag in case.tags)


def _hint(term: str, cases: Sequence[Case]) -> str:
    words = sorted({word for case in cases for word in (case.op, *case.tags)})
    near = difflib.get_close_matches(term, words, n=1)
    return f" Did you mean {near[0]}?" if near else " `kernelproof list` shows them."
