"""Which cases a run holds."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kernelproof.errors import UsageError
from kernelproof.specs import all_specs
from kernelproof.specs.case import AFTER_OTHER_DATA, SETTINGS, Case

SUITES = ("quick", "full")


@dataclass(frozen=True)
class Selection:
    suite: str = "quick"
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    names: frozenset[str] | None = None  # exactly these cases, from any suite


def every_case(settings: Sequence[str] = ()) -> list[Case]:
    """Of all suites, with those that are tagged for it repeated in each setting."""
    return in_settings((case for spec in all_specs().values() for case in spec.cases()), settings)


def in_settings(cases: Iterable[Case], settings: Sequence[str]) -> list[Case]:
    repeated = []
    for case in cases:
        repeated.append(case)
        if SETTINGS in case.tags:
            repeated += [case.within(setting) for setting in (AFTER_OTHER_DATA, *settings)]
    return repeated


def select(cases: Sequence[Case], selection: Selection) -> list[Case]:
    """At least one case. A term that matches nothing is a mistake, even beside one that does."""
    for flag, terms in (("--only", selection.only), ("--skip", selection.skip)):
        for term in terms:
            if not any(_matches(case, term) for case in cases):
                raise UsageError(f"{flag} {term!r} matches no op, case or tag.{_hint(term, cases)}")

    if selection.names is None:
        pool = [case for case in cases if selection.suite in case.suites]
    else:
        pool = [case for case in cases if case.name in selection.names]
    chosen = [
        case
        for case in pool
        if (not selection.only or any(_matches(case, term) for term in selection.only))
        and not any(_matches(case, term) for term in selection.skip)
    ]
    if not chosen:
        among = f"the {selection.suite} suite" if selection.names is None else "those that failed"
        raise UsageError(f"no case is selected among {among}. `kernelproof list` shows the cases.")
    return chosen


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
