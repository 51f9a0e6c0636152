"""What every report says about rows."""

import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from kernelproof.row import DECLINED, Row, Smallest, Status, exit_status, has_term

_MOST_REASONS, _MOST_TERMS = 12, 3
_SAID_ELSEWHERE = {"left_out", "unverified", "notes"}

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def target_of(row: Row) -> str:
    return row.extra.get("target", row.backend)


def share_of(row: Row) -> float:
    """The worst element's error over its bound."""
    return float(row.extra.get("share_of_bound", 0))


def as_share(share: float) -> str:
    return "-" if not share else f"{share:.2f}" if share < 100 else ">100"


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row.status for row in rows)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def verdict(rows: Sequence[Row]) -> str:
    if exit_status(rows) == 0:
        return f"Passed: {tally(rows)}."
    unverified, reason = sum(row.is_unverified for row in rows), ""
    if not any(row.failed for row in rows):
        is_green = any(row.status is Status.GREEN for row in rows)
        reason = f", as {unverified} were not verified" if is_green else ", as nothing was GREEN"
    return f"Failed{reason}: {tally(rows) or 'no rows'}."


def shape_text(shape: Sequence[int], named: Mapping[str, int]) -> str:
    parts = [str(list(shape))] if shape or not named else []
    return ", ".join([*parts, *(f"{name}={size}" for name, size in named.items())])


def still_fails(smallest: Smallest) -> str:
    shape = shape_text(smallest["shape"], smallest["sizes"])
    name = f" as {smallest['name']}" if "+" in str(smallest.get("name")) else ""
    return f"It still fails{name} at {shape}: {smallest['detail']}"


def notes_on(row: Row) -> list[str]:
    """A row's detail and, if it failed, how to see the failure again."""
    notes = [row.detail]
    if row.failed:
        notes.append(row.replay)
        if smallest := row.extra.get("smallest"):
            notes += [still_fails(smallest), smallest["replay"]]
    return list(filter(None, notes))


def _reasons(rows: Sequence[Row], heading: str) -> list[str]:
    groups = grouped(rows, lambda row: (target_of(row), row.status, row.detail[:150]))
    said = [
        f"{heading}{len(group)} {status} on {target}: {detail}"
        for (target, status, detail), group in groups.items()
    ]
    if len(said) > _MOST_REASONS:
        more = len(said) - _MOST_REASONS
        said[_MOST_REASONS:] = [f"... and {more} more reasons, all in the JSON report"]
    return said


def _left_out(rows: Sequence[Row]) -> list[str]:
    """One line for all the ops that a target lacks."""
    lacking = [row for row in rows if row.detail == f"it has no {row.family}"]
    said = [
        f"Not selected: {len(own)} SKIPPED on {target}: it has no "
        + ", ".join(dict.fromkeys(row.family for row in own))
        for target, own in grouped(lacking, target_of).items()
    ]
    others = [row for row in rows if row.detail != f"it has no {row.family}"]
    return said + _reasons(others, "Not selected: ")


def _broken_promises(rows: Sequence[Row]) -> list[str]:
    said = []
    for target, own in grouped(rows, target_of).items():
        for promise in dict.fromkeys(name for row in own for name in row.extra.get("notes", ())):
            noted = [row for row in own if promise in row.extra.get("notes", ())]
            said.append(
                f"Note: {target} differs from our kernels in {promise}, in {len(noted)} cases such "
                f"as {noted[0].name}. With --strict that fails."
            )
    return said


def remarks(rows: Sequence[Row]) -> list[str]:
    """All that qualifies the verdict."""
    not_judged = [row for row in rows if not row.failed and row.status is not Status.GREEN]
    unverified = [row for row in not_judged if row.is_unverified]
    said = _left_out([row for row in not_judged if row.extra.get("left_out")])
    said += _reasons(
        [row for row in not_judged if not row.extra.keys() & _SAID_ELSEWHERE], "Optional: "
    )
    said += _broken_promises(rows)
    caused = [row for row in rows if row.failed and "cause" in row.extra]
    for (target, cause), own in grouped(caused, lambda r: (target_of(r), r.extra["cause"])).items():
        said.append(f"Cause of {len(own)} failures on {target}: {cause}")
    said += _reasons(unverified, "Not verified: ")
    if undecided := sum("inconclusive" in row.extra for row in unverified):
        said.append(
            f"Inconclusive on the reference's own data: {undecided} cases. That shows the kernel "
            "neither right nor wrong, so the run does not pass."
        )
    if unverified and any(row.status is Status.GREEN for row in rows):
        said.append(f"To leave out what was not verified, add: {_skip_flag(rows)}")
    if retired := sorted({device for row in rows for device in row.extra.get("moved_from", ())}):
        said.append(f"Retired, after failing cases that passed elsewhere: {', '.join(retired)}.")
    for slack in sorted({row.extra.get("slack", 1) for row in rows} - {1}):
        said.append(f"Every bound was widened {slack:g} times by --slack.")
    return said


def versus(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """For each op that two implementations both computed, how their outputs differ. If there is
    any, a header comes first."""
    by_case = {(target_of(row), row.name): row for row in rows}
    compared = [row for row in rows if "versus" in row.extra]
    lines: list[tuple[str, ...]] = []
    for (target, other, op), group in grouped(
        compared, lambda row: (target_of(row), row.extra["versus"]["target"], row.family)
    ).items():
        figures = [row.extra["versus"] for row in group]
        elements = sum(figure["elements"] for figure in figures)
        differing = sum(figure["differing"] for figure in figures)
        own = [row for row in rows if (target_of(row), row.family) == (target, op)]
        lines.append(
            (
                f"{target} against {other}",
                op,
                str(len(group)),
                str(sum(not figure["differing"] for figure in figures)),
                f"{100 * differing / max(elements, 1):.3g}%",
                as_share(max(figure["share_of_bound"] for figure in figures)),
                str(sum(row.failed != by_case.get((other, row.name), row).failed for row in own)),
            )
        )
    header = "cases", "same values", "elements differ", "worst gap/bound", "only one fails"
    return [("kernels", "op", *header), *lines] if lines else []


def _skip_flag(rows: Sequence[Row]) -> str:
    """The --skip that leaves out the cases that were not verified, and no others."""
    unverified = [row for row in rows if row.is_unverified]
    terms, left = _cover(unverified, rows)
    if any(row.status is Status.REJECTED for row in left):  # they have too little in common
        terms, left = _cover([row for row in unverified if not row.may_be_declined], rows)
        terms.append(DECLINED)
    terms += dict.fromkeys(
        f"/{row.family}/with+" if "+" in row.name else f"/{row.name}/" for row in left
    )
    return f"--skip {shlex.quote(','.join(terms))}"


def _cover(wanted: Sequence[Row], rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """A few terms, the widest first and then the shortest, and the rows that none matches."""
    taken = [
        r
        for r in rows
        if r.failed or (r.status is Status.GREEN and "hardening" not in r.extra.get("tags", ()))
    ]
    names = [row.name for row in taken] + [n for row in rows for n in row.extra.get("instead", ())]
    kept = "\n".join(
        {*(f"/{name}/" for name in names), *(t for row in taken for t in row.extra.get("tags", ()))}
    )
    candidates = dict.fromkeys(term for row in wanted for term in _terms(row))
    fitting = {term: _matching(wanted, term) for term in candidates if term not in kept}

    terms: list[str] = []
    left = {row.name for row in wanted}
    while len(terms) < _MOST_TERMS and any(own & left for own in fitting.values()):
        terms.append(max(fitting, key=lambda term: (len(fitting[term] & left), -len(term))))
        left -= fitting[terms[-1]]
    return terms, [row for row in wanted if row.name in left]


def _matching(rows: Sequence[Row], term: str) -> set[str]:
    return {row.name for row in rows if has_term(row.name, row.extra.get("tags", ()), term)}


def _terms(row: Row) -> list[str]:
    """Its op, dtype, setting and tags, and the words of a combination."""
    op, _, rest = row.name.partition("/")
    label, _, dtype = rest.rpartition("/")
    dtype, _, setting = dtype.partition("@")
    terms = [op, f"/{op}/", f"/{dtype}", setting, *row.extra.get("tags", ()), *label.split("+")[1:]]
    return [term for term in terms if term and "," not in term]
