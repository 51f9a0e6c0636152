"""Joins reports, and notices when the shards of a run are not all there."""

from collections.abc import Sequence

from kernelproof.report.rows import grouped, target_of
from kernelproof.row import Row, failed_step

_FAMILY = "shards"
_MOST_NAMED = 20


def merged(rows: Sequence[Row]) -> list[Row]:
    """Each verdict once, then a failing row for each sharded run that is not whole.

    Two verdicts on one case both stay if they disagree, so a pass never hides a failure.
    """
    kept = [
        alike[-1]
        for alike in grouped([row for row in rows if row.family != _FAMILY], _identity).values()
    ]
    sharded = [row for row in kept if "shard" in row.extra]
    for (target, count, _), own in grouped(sharded, _run_of).items():
        if fault := _fault_of(own, count):
            kept.append(failed_step(_FAMILY, target, own[0].backend, fault))
    return kept


def _identity(row: Row) -> tuple[object, ...]:
    settings = (
        row.extra.get("seed"),
        row.extra.get("slack"),
        row.extra.get("strict"),
        "shard" in row.extra and _run_of(row),
    )
    return (target_of(row), row.name, row.status, row.artifact_sha256, row.device, *settings)


def _run_of(row: Row) -> tuple[str, int, str]:
    return target_of(row), row.extra["shard"]["count"], row.extra["shard"]["run"]


def _fault_of(rows: Sequence[Row], count: int) -> str:
    cases, found = rows[0].extra["shard"]["cases"], len({row.name for row in rows})
    if found < cases:
        present = {row.extra["shard"]["index"] for row in rows}
        due = range(1, min(count, cases, len(present) + _MOST_NAMED + 1) + 1)
        absent = [f"{index}/{count}" for index in due if index not in present]
        absent[_MOST_NAMED:] = ["..."] * (len(absent) > _MOST_NAMED)
        what = f"missing shard {', '.join(absent)}" if absent else "a shard is incomplete"
        return f"{what}: {cases - found} of {cases} cases have no verdict"
    for op, own in grouped(rows, lambda row: row.family).items():
        if len({row.artifact_sha256 for row in own} - {""}) > 1:
            return f"the shards ran different builds of {op}"
    return ""
