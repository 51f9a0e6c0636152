"""A run's failures and its summary."""

from collections import Counter
from collections.abc import Sequence

from kernelproof.report.rows import (
    VERSUS_HEADER,
    as_share,
    grouped,
    notes_on,
    remarks,
    share_of,
    target_of,
    verdict,
    versus,
)
from kernelproof.report.text import coloured, printable, table
from kernelproof.row import Row, Status, exit_status

_MOST_FAILURES_PER_OP = 5


def describe(row: Row) -> str:
    colour = "red" if row.failed else "green" if row.status is Status.GREEN else "yellow"
    title = printable(f"{row.name} {row.shape or ''} on {target_of(row)}")
    heading = f"{coloured(str(row.status), colour)} {title}"
    return "\n    ".join([heading, *map(printable, notes_on(row))])


def outcome(rows: Sequence[Row]) -> str:
    return "\n\n".join(filter(None, [failures(rows), summary(rows)]))


def failures(rows: Sequence[Row]) -> str:
    paragraphs: list[str] = []
    failed = [row for row in rows if row.failed]

    # One cause, such as a file that cannot be imported, may fail every case in the same words.
    firsts = {id(own[0]) for own in grouped(failed, lambda r: (target_of(r), r.detail)).values()}
    for (_, op), group in grouped(failed, lambda row: (target_of(row), row.family)).items():
        shown = _telling([row for row in group if id(row) in firsts])
        paragraphs += map(describe, shown)
        if more := len(group) - len(shown):
            paragraphs.append(printable(f"... and {more} more of {op}, all in the JSON report"))
    return "\n".join(paragraphs)


def _telling(failed: list[Row]) -> list[Row]:
    """A few failures: the one that was shrunk, then those that are unlike any before them."""
    kinds = grouped(failed, lambda row: (row.status, row.dtype, "bias" in row.detail))
    turns = [(turn, row) for alike in kinds.values() for turn, row in enumerate(alike)]
    turns.sort(key=lambda entry: ("smallest" not in entry[1].extra, entry[0]))
    return [row for _, row in turns[:_MOST_FAILURES_PER_OP]]


def summary(rows: Sequence[Row]) -> str:
    statuses = [s for s in Status if s is Status.GREEN or any(row.status is s for row in rows)]
    lines = []
    for (target, op), group in grouped(rows, lambda row: (target_of(row), row.family)).items():
        if all(row.extra.get("left_out") for row in group):  # a remark names it
            continue
        counts = Counter(row.status for row in group)
        lines.append(
            [
                target,
                ", ".join(sorted({row.ran_on for row in group})),
                op,
                *(counts[status] or "." for status in statuses),
                as_share(max(map(share_of, group))),
            ]
        )
    parts = [table(["target", "ran on", "op", *map(str, statuses), "worst error/bound"], lines, 3)]
    if differences := versus(rows):
        parts += ["", table(VERSUS_HEADER, differences, left=2), ""]
    colour = "red" if exit_status(rows) else "green"
    return "\n".join([*parts, *map(printable, remarks(rows)), coloured(verdict(rows), colour)])
