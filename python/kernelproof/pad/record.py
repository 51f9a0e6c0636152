"""A plan as plain data: what `--json` stores, and what the terminal report is drawn from."""

from collections import Counter
from typing import Any

from kernelproof.pad.advice import warnings
from kernelproof.pad.geometry import COUNTS, Axis, moves
from kernelproof.pad.plan import Growth, Job, Plan

SCHEMA = 1

Record = dict[str, Any]


def job_record(job: Job) -> Record:
    return {
        "schema": SCHEMA,
        "tp": job.model.ranks,
        "needs_padding": job.needs_padding,
        "model": _plan_record(job, job.model),
        "drafter": _plan_record(job, job.drafter) if job.drafter else None,
    }


def _plan_record(job: Job, plan: Plan) -> Record:
    per_rank, real = {}, {}
    for key, count in plan.after.counts().items():
        _, axis = COUNTS[key]
        per_rank[key] = count // plan.after.pieces(axis, plan.ranks)
        real[key] = _real_per_rank(plan, axis, count)
    return {
        "path": str(plan.checkpoint.folder),
        "family": plan.model.family.name,
        "formats": sorted({split.format.name for split in plan.splits}),
        "head_dim": plan.after.head_dim,
        "before": plan.before.counts(),
        "after": plan.after.counts(),
        "per_rank": per_rank,
        "real_per_rank": real,
        "tensors": _tensor_families(list(plan.growths.values())),
        "source_bytes": plan.source_bytes,
        "added_bytes": plan.added_bytes,
        "warnings": warnings(job, plan),
    }


def _real_per_rank(plan: Plan, axis: Axis, count: int) -> list[int]:
    """How many of each rank's heads, or columns, are not dummies."""
    size, pieces = plan.after.size(axis), plan.after.pieces(axis, plan.ranks)
    runs, share = moves(plan.before, plan.after, axis), size // pieces
    starts = (rank * pieces // plan.ranks * share for rank in range(plan.ranks))
    entries = (
        sum(max(0, min(start + share, r.target + r.length) - max(start, r.target)) for r in runs)
        for start in starts
    )
    return [real * count // size for real in entries]


def _tensor_families(growths: list[Growth]) -> list[Record]:
    """The same tensor of every layer makes one entry."""
    families = Counter(
        (
            growth.tensor.name[growth.tensor.name.rindex(growth.rule.module) :],
            growth.tensor.dtype,
            growth.tensor.shape,
            growth.shape,
            growth.added_bytes,
        )
        for growth in growths
    )
    return [
        {
            "name": name,
            "count": count,
            "dtype": dtype,
            "before": list(before),
            "after": list(after),
            "added_bytes": added * count,
        }
        for (name, dtype, before, after, added), count in sorted(families.items())
    ]
