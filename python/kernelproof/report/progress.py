"""Shows how far a run is, on standard error."""

import importlib.util
import sys
import time
from collections.abc import Iterable, Iterator

from kernelproof.report.text import printable
from kernelproof.row import Row

_SECONDS_BETWEEN_LINES = 15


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
