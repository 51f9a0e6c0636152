"""A run's failures and its summary."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from kernelproof.report.text import coloured, printable, table
from kernelproof.row import Row, Status, exit_status

_MOST_FAILURES_PER_OP = 5

Key = TypeVar("Key", bound=Hashable)


def grouped(rows: Sequence[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def target_of(row: Row) -> str:
    return str(row.extra.get("target", row.backend))


def describe(row: Row) -> str:
    colour = "red" if row.failed else "green" if row.status is Status.GREEN else "yellow"
    title = printable(f"{row.name} {row.shape or ''} on {target_of(row)}")
    notes = [printable(note) for note in (row.detail, row.replay if row.failed else "") if note]
    return "\n    ".join([f"{coloured(str(row.status), colour)} {title}", *notes])


def failures(rows: Sequence[Row]) -> str:
    paragraphs = []
    failed = [row for row in rows if row.failed]
    for (_, op), group in grouped(failed, lambda row: (target_of(row), row.family)).items():
        paragraphs += [describe(row) for row in group[:_MOST_FAILURES_PER_OP]]
        if (more := len(group) - _MOST_FAILURES_PER_OP) > 0:
            paragraphs.append(printable(f"... and {more} more of {op}, all in the JSON report"))
    return "\n".join(paragraphs)


def summary(rows: Sequence[Row]) -> str:
    statuses = [s for s in Status if s is Status.GREEN or any(row.status is s for row in rows)]
    lines = []
    for (target, op), group in grouped(rows, lambda row: (target_of(row), row.family)).items():
        counts = Counter(row.status for row in group)
        shares = [row.extra.get("share_of_bound", 0) for row in group]
        lines.append(
            [
                target,
                ", ".join(sorted({row.ran_on for row in group})),
                op,
                *(counts[status] or "." for status in statuses),
                "-" if not any(shares) else f"{max(shares):.2f}" if max(shares) < 100 else ">100",
            ]
        )
    header = ["target", "ran on", "op", *map(str, statuses), "worst error/bound"]
    return "\n".join([table(header, lines, left=3), *_remarks(rows), _verdict(rows)])


def _remarks(rows: Sequence[Row]) -> list[str]:
    not_judged = [row for row in rows if not row.failed and row.status is not Status.GREEN]
    remarks = [
        f"{len(group)} {status} on {target}: {detail}"
        for (target, status, detail), group in grouped(
            not_judged, lambda row: (target_of(row), row.status, row.detail[:100])
        ).items()
    ]
    if len(remarks) > 12:
        remarks[12:] = [f"... and {len(remarks) - 12} more reasons, all in the JSON report"]
    for slack in sorted({row.extra.get("slack", 1) for row in rows} - {1}):
        remarks.append(f"Every bound was widened {slack:g} times by --slack.")
    return [printable(remark) for remark in remarks]


def _verdict(rows: Sequence[Row]) -> str:
    counts = Counter(row.status for row in rows)
    tally = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    if exit_status(list(rows)) == 0:
        return coloured(f"Passed: {tally}.", "green")
    reason = "" if any(row.failed for row in rows) else ", as nothing was GREEN"
    return coloured(f"Failed{reason}: {tally}.", "red")
