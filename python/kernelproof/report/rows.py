"""What every report says about rows."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from kernelproof.report.leaving_out import flag_for
from kernelproof.row import Row, Smallest, Status, exit_status

_MOST_REASONS = 12
_SAID_ELSEWHERE = {"left_out", "unverified", "notes"}

Key = TypeVar("Key", bound=Hashable)


def grouped(rows: Sequence[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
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
    return ", ".join([str(list(shape)), *(f"{name}={size}" for name, size in named.items())])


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
    if unverified and any(row.status is Status.GREEN for row in rows):
        said.append(f"To leave out what was not verified, add: {flag_for(rows)}")
    if retired := sorted({device for row in rows for device in row.extra.get("moved_from", ())}):
        said.append(f"Retired, after failing cases that passed elsewhere: {', '.join(retired)}.")
    for slack in sorted({row.extra.get("slack", 1) for row in rows} - {1}):
        said.append(f"Every bound was widened {slack:g} times by --slack.")
    return said


VERSUS_HEADER = (
    "kernels",
    "op",
    "cases",
    "same values",
    "elements differ",
    "worst gap/bound",
    "only one fails",
)


def versus(rows: Sequence[Row]) -> list[tuple[str, ...]]:
    """For each op that two implementations both computed, how their outputs differ."""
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
    return lines
