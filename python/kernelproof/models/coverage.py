"""What a run shows about each part of a model, and the listing that says so."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kernelproof.models.cases import SMALLER, Proof, proofs_of
from kernelproof.models.parts import Anatomy, Framework, Layer, Part, Uncovered
from kernelproof.models.strains import FULL_SIZE
from kernelproof.numerics.formats import FLOATS
from kernelproof.report.rows import grouped
from kernelproof.report.text import table
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case

# The rows of parts that no case can verify, and the terms of --skip that leave them out.
UNCOVERED, LACKING = "uncovered", "lacking"
VERIFIED, LEFT_OUT = "verified", "left out"
_SAID = {UNCOVERED: "NOT COVERED", LACKING: "NOT VERIFIED"}
_MOST_RUNS = 4  # of layers, in a heading


def suits(case: Case, is_simulated: bool) -> bool:
    return not (is_simulated and FULL_SIZE in case.tags)


@dataclass(frozen=True)
class Evidence:
    """What one subject gave."""

    backend: str
    rows: Mapping[str, Row]
    cases: Sequence[Case]  # that it took, of which a shard has rows for some
    is_simulated: bool


@dataclass(frozen=True)
class Coverage:
    anatomy: Anatomy
    is_chosen: Callable[[Case], bool]  # by the user's suite, --only and --skip
    is_skipped: Callable[[Case], bool]  # by --skip

    @cached_property
    def proofs(self) -> dict[Part, Proof]:
        return proofs_of(self.anatomy)

    @cached_property
    def gaps(self) -> dict[Part, Case]:
        """What stands for a part if it cannot be verified, for the user's terms to match."""
        gaps: dict[Part, Case] = {}
        for part in (part for part in self.anatomy.parts if not isinstance(part, Framework)):
            op, label = (
                (UNCOVERED, part.name) if isinstance(part, Uncovered) else (LACKING, part.kind)
            )
            names = (f"{op}/{label}" + f"-{n}" * (n > 1) for n in itertools.count(1))
            name = next(name for name in names if all(name != it.name for it in gaps.values()))
            gaps[part] = Case(op, name, self.anatomy.dtype, (), ("model",))
        return gaps

    def witnesses(self, cases: Sequence[Case]) -> list[Case]:
        """A case of each op of each way, which every shard needs to see what a target lacks."""
        own = {case.name for case in cases}
        ways = (way for proof in self.proofs.values() for way in proof.ways)
        names = {
            same[0].name
            for way in ways
            for same in grouped([c for c in self._counted(way) if c.name in own], _op).values()
        }
        return [case for case in cases if case.name in names]

    def verdict(self, part: Part, evidence: Evidence) -> tuple[str, str]:
        """VERIFIED, LEFT_OUT, UNCOVERED, LACKING or what else to say, and the reason for a gap."""
        if isinstance(part, Uncovered):
            return (UNCOVERED, part.reason) if self.is_chosen(self.gaps[part]) else (LEFT_OUT, "")
        proof, rows = self.proofs[part], evidence.rows
        names = {case.name for case in proof.cases}
        names |= {c.name for c in evidence.cases if c.model and c.model == proof.views.get(c.op)}
        if any(row.failed and name.partition("@")[0] in names for name, row in rows.items()):
            return "FAILED", ""

        ways = [self._way(way, evidence) for way in proof.ways]
        for wanted in (VERIFIED, "verified in part", "NOT VERIFIED"):
            if any(said == wanted for said, _ in ways):
                return wanted, ""
        reasons = dict.fromkeys(reason for said, reason in ways if said == LACKING)
        if not reasons or self.is_skipped(self.gaps[part]):
            return LEFT_OUT, ""
        return LACKING, ", and ".join(reasons).replace(", and it has no ", ", and no ")

    def _way(self, way: Sequence[Case], evidence: Evidence) -> tuple[str, str]:
        due = [case for case in self._counted(way) if suits(case, evidence.is_simulated)]
        rows, taken = evidence.rows, {case.name for case in evidence.cases}
        declined = {name for name, row in rows.items() if row.status is Status.REJECTED}
        declined = {name for name in declined if rows[name].extra.get("left_out")}  # by the user
        chosen = [case for case in due if self.is_chosen(case) and case.name not in declined]
        if {case.op for case in chosen} != {case.op for case in due}:
            return LEFT_OUT, ""
        for case in chosen:
            if case.name not in taken:
                return LACKING, f"it cannot run {case.name}"
            if (row := rows.get(case.name)) and row.extra.get("left_out"):
                is_absent = row.detail == f"it has no {case.op}"
                return LACKING, row.detail if is_absent else f"for {case.op}, {row.detail}"
        statuses = [rows[case.name].status for case in chosen if case.name in rows]
        if set(statuses) - {Status.GREEN}:
            return "NOT VERIFIED", ""  # and its cases' own rows fail the run
        is_whole = len(statuses) == len(due) and not any(SMALLER in case.tags for case in due)
        return VERIFIED if is_whole else "verified in part", ""

    def _counted(self, way: Iterable[Case]) -> list[Case]:
        """Kernels need no float type that the model does not run in."""
        by_op = grouped(way, _op).values()
        dtypes = (self.anatomy.dtype, None)
        own = (
            [c for c in same if (c.dtype if c.dtype in FLOATS else None) in dtypes]
            for same in by_op
        )
        return [case for kept, same in zip(own, by_op, strict=True) for case in kept or same]

    def rows(self, target: str, evidence: Evidence) -> Iterator[Row]:
        """One for each part that keeps the run from passing, and has no case to say so."""
        like = next(iter(evidence.rows.values()), None)
        for part, gap in self.gaps.items():
            said, reason = self.verdict(part, evidence)
            if said in _SAID:
                title = f"{part.name} is not covered" if isinstance(part, Uncovered) else part.kind
                row = Row(gap.op, gap.name, Status.SKIPPED, gap.dtype.name, [])
                row.detail, row.backend = f"{title}: {reason}", evidence.backend
                if like:
                    row.device, row.ran_on = like.device, like.ran_on
                row.extra = {"target": target, "tags": list(gap.tags), "unverified": True}
                yield row

    def listing(self, targets: Mapping[str, Evidence] = {}) -> list[str]:
        """Each kind of layer and its parts, with a column of verdicts for each target."""
        anatomy, lines = self.anatomy, list[list[str]]()
        for layers in grouped(anatomy.layers, self._kind).values():
            for number, part in enumerate(p for p in anatomy.layers[layers[0]] if p in self.gaps):
                verdicts = [self.verdict(part, evidence)[0] for evidence in targets.values()]
                name = part.name if isinstance(part, Uncovered) else part.kind
                cells = [name, *(_SAID.get(it, it) for it in verdicts), self._about(part, targets)]
                lines.append([_layers_text(layers) * (number == 0), *cells])
        theirs = ", ".join(part.name for part in anatomy.parts if isinstance(part, Framework))
        header = ["layers", "part", *targets, "op: sizes and options"]
        is_partial = any(LEFT_OUT in line for line in lines)
        return [
            f"The parts of {anatomy.name}, in {anatomy.dtype}.",
            *anatomy.notes,
            *table(header, lines, len(header)).splitlines(),
            f"The framework's, which do not count: {theirs}.",
            *["Parts were left out, so the verdict is not on the whole model."] * is_partial,
        ]

    def _kind(self, layer: Layer) -> tuple[frozenset[Part], bool]:
        return frozenset(self.anatomy.layers[layer]).intersection(self.gaps), layer is None

    def _about(self, part: Part, targets: Mapping[str, Evidence]) -> str:
        if isinstance(part, Uncovered):
            return part.reason if targets else f"NOT COVERED: {part.reason}"
        ways = self.proofs[part].ways
        passed = (w for w in ways for o in targets.values() if self._way(w, o)[0] == VERIFIED)
        return f"{' + '.join(dict.fromkeys(map(_op, next(passed, ways[0]))))}: {part}"


def _op(case: Case) -> str:
    return case.op


def _layers_text(layers: Sequence[Layer]) -> str:
    """Such as 0-2, 4-6, ..., 36-38 (30)."""
    numbers = [layer for layer in layers if layer is not None]
    steps = itertools.groupby(enumerate(numbers), lambda entry: entry[1] - entry[0])
    runs = [[number for _, number in run] for _, run in steps]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    is_regular = len({(len(a), b[0] - a[0]) for a, b in itertools.pairwise(runs)}) == 1
    if len(texts) > _MOST_RUNS and is_regular:
        texts[2:-1] = ["..."]
    return ",".join(texts) or "after them"
