"""A run's failures and its summary, and on standard error how far it is."""

import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from kernelproof.report.rows import (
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
_SECONDS_BETWEEN_LINES = 15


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
        parts += ["", table(differences[0], differences[1:], left=2), ""]
    colour = "red" if exit_status(rows) else "green"
    return "\n".join([*parts, *map(printable, remarks(rows)), coloured(verdict(rows), colour)])


def with_progress(rows: Iterable[Row], total: int, title: str) -> Iterator[Row]:
    # An offline device host may lack rich.
    bar = sys.stderr.isatty() and importlib.util.find_spec("rich")
    return (_as_bar if bar else _as_lines)(rows, total, printable(title))


def _as_bar(rows: Iterable[Row], total: int, title: str) -> Iterator[Row]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[failed]} failed"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task, failed = bar.add_task(title, total=total, failed=0), 0
        for row in rows:
            failed += row.failed
            bar.update(task, advance=1, failed=failed)
            yield row


def _as_lines(rows: Iterable[Row], total: int, title: str) -> Iterator[Row]:
    last, failed = time.monotonic(), 0
    for done, row in enumerate(rows, 1):
        failed += row.failed
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            print(f"{title}: {done} of {total} cases, {failed} failed", file=sys.stderr, flush=True)
            last = time.monotonic()
        yield row
