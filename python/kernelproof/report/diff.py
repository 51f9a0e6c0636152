"""What changed from one run to another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from kernelproof.report.rows import as_share, grouped, share_of, target_of
from kernelproof.report.text import printable, table
from kernelproof.row import Row, Status

_MOST_LINES = 40
_NOTABLE_SHARE = 0.25  # of the bound, by which a passing case's error must move to be listed

WORSE = ("now fails", "no longer judged")
_KINDS = (*WORSE, "now passes", "other status", "error moved", "only before", "only after")

_SETTINGS: dict[str, Callable[[Row], object]] = {
    "target": target_of,
    "ran on": lambda row: row.ran_on,
    "device": lambda row: row.device,
    "seed": lambda row: row.extra.get("seed", ""),
    "slack": lambda row: row.extra.get("slack", ""),
    "strict": lambda row: row.extra.get("strict", False),
}


@dataclass
class Diff:
    changes: dict[str, list[tuple[str, Row | None, Row | None]]] = field(default_factory=dict)
    settings: list[str] = field(default_factory=list)
    unchanged: int = 0

    @property
    def is_worse(self) -> bool:
        return any(kind in self.changes for kind in WORSE)

    def text(self) -> str:
        parts = list(map(printable, self.settings))
        for kind in filter(self.changes.__contains__, _KINDS):
            own = self.changes[kind]
            lines = [
                (name, _brief(a), _brief(b), (b.detail[:100] if b else "")) for name, a, b in own
            ]
            parts += ["", table([kind, "before", "after", ""], lines[:_MOST_LINES], left=4)]
            parts += [f"... and {len(own) - _MOST_LINES} more"] * (len(own) > _MOST_LINES)
        counts = [f"{len(self.changes[kind])} {kind}" for kind in _KINDS if kind in self.changes]
        ending = ", ".join([*counts, f"{self.unchanged} unchanged"])
        return "\n".join([*parts, "", f"Cases: {ending}."]).lstrip("\n")


def diff(before: Sequence[Row], after: Sequence[Row]) -> Diff:
    """Two reports of one target each are compared case by case, whatever their targets."""
    several = any(len({target_of(row) for row in rows}) > 1 for rows in (before, after))
    old, new = (_by_name(rows, several) for rows in (before, after))
    found = Diff()
    for name in old | new:
        if kind := _kind(old.get(name), new.get(name)):
            found.changes.setdefault(kind, []).append((name, old.get(name), new.get(name)))
        else:
            found.unchanged += 1
    for what, value in _SETTINGS.items():
        a, b = (", ".join(sorted({str(value(r)) for r in rows} - {""})) for rows in (before, after))
        found.settings += [f"{what}: {a} -> {b}"] * (a != b)
    both = [(old[name], new[name]) for name in old if name in new]
    if rebuilt := sorted({a.family for a, b in both if a.artifact_sha256 != b.artifact_sha256}):
        found.settings.append(f"another file holds: {', '.join(rebuilt)}")
    return found


def _by_name(rows: Sequence[Row], with_target: bool) -> dict[str, Row]:
    """Of a case that ran twice, the worse verdict counts."""
    groups = grouped(rows, lambda row: f"{target_of(row)}: {row.name}" if with_target else row.name)
    return {name: max(own, key=lambda r: (r.failed, share_of(r))) for name, own in groups.items()}


def _kind(old: Row | None, new: Row | None) -> str:
    if new is None:
        return "only before"
    if new.failed and not (old and old.failed):
        return "now fails"
    if old is None:
        return "only after"
    if old.status is new.status:
        moved = new.status is Status.GREEN and abs(share_of(new) - share_of(old)) > _NOTABLE_SHARE
        return "error moved" if moved else ""
    if new.status is Status.GREEN:
        return "now passes"
    return "no longer judged" if old.status is Status.GREEN else "other status"


def _brief(row: Row | None) -> str:
    if row is None:
        return "-"
    return f"{row.status} {as_share(share_of(row))}" if share_of(row) else str(row.status)
