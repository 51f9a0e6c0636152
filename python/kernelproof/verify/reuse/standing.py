"""Which of a journal's rows still stand."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from kernelproof.impls.base import Subject
from kernelproof.row import Row, Status
from kernelproof.verify.reuse.journal import Journal
from kernelproof.verify.reuse.traces import Trace, batches_of

FindChanges = Callable[[Subject, Iterable[Trace]], set[Trace]]


@dataclass
class Standing:
    rows: dict[str, Row]  # by name
    changes: list[str]  # why rows with the right key are not among them


def standing_rows(
    journal: Journal,
    subject: Subject,
    keys: Mapping[str, str],
    only_green: bool,
    find_changes: FindChanges,
) -> Standing:
    """A row without traces never stands: its worker died before it could say what it had run."""
    found = (journal.row_of(subject.name, name, key) for name, key in keys.items())
    rows = [row for row in found if row and batches_of(row)]
    rows = [row for row in rows if row.status is Status.GREEN or not only_green]
    batches = {batch for row in rows for batch in batches_of(row)}
    changed = find_changes(subject, {trace for batch in batches for trace in batch.traces})
    stale = {batch for batch in batches if not changed.isdisjoint(batch.traces)}
    return Standing(
        {row.name: row for row in rows if stale.isdisjoint(batches_of(row))},
        list(dict.fromkeys(map(str, sorted(changed)))),
    )
