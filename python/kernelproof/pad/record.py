"""A plan as plain data: what `--json` stores, and what the terminal report is drawn from."""

from collections import Counter
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.advice import warnings
from kernelproof.pad.engines import ENGINES, Engine
from kernelproof.pad.forms import declared_changes
from kernelproof.pad.geometry import COUNTS, Axis, Geometry, moves
from kernelproof.pad.plan import Growth, Job, Options, Plan, Source, plan_job
from kernelproof.pad.search import CHOICES

SCHEMA = 1
_CACHE_ITEM_BYTES = 2

Record = dict[str, Any]


def job_record(job: Job) -> Record:
    return {
        "schema": SCHEMA,
        "tp": job.model.ranks,
        "needs_padding": job.needs_padding,
        "model": _plan_record(job, job.model),
        "drafter": _plan_record(job, job.drafter) if job.drafter else None,
    }


def choices_record(model: Source, drafter: Source | None, options: Options) -> Record:
    """The plan for each usual number of ranks, or why there is none."""
    choices = []
    for ranks in CHOICES:
        try:
            choices.append(job_record(plan_job(model, drafter, ranks, options)))
        except UsageError as error:
            choices.append({"tp": ranks, "refused": str(error)})
    return {"schema": SCHEMA, "path": str(model.checkpoint.folder), "choices": choices}


def _plan_record(job: Job, plan: Plan) -> Record:
    per_rank, real, splits = {}, {}, plan.source.inventory.splits
    for key, count in plan.after.counts().items():
        _, axis = COUNTS[key]
        per_rank[key] = count // plan.after.pieces(axis, plan.ranks)
        real[key] = _real_per_rank(plan, axis, count)
    return {
        "path": str(plan.checkpoint.folder),
        "family": plan.model.family.name,
        "formats": sorted({s.format.name for s in splits if s.rule.axis is not Axis.VOCABULARY}),
        "head_dim": plan.after.head_dim,
        "before": plan.before.counts(),
        "after": plan.after.counts(),
        "per_rank": per_rank,
        "real_per_rank": real,
        "tensors": _tensor_families(plan.growths),
        "source_bytes": plan.source.nbytes,
        "added_bytes": plan.added_bytes,
        "kv_bytes_per_token": {
            "before": _kv_bytes(plan, plan.before, 1),
            "per_rank": _kv_bytes(plan, plan.after, plan.ranks),
        },
        "declared": declared_changes(plan.checkpoint.config, plan.config),
        "engines": {engine.name: _verdict(engine, plan) for engine in ENGINES},
        "warnings": warnings(job, plan),
    }


def _kv_bytes(plan: Plan, geometry: Geometry, ranks: int) -> int:
    """On one rank, in a 16-bit cache with no sliding window. Every rank holds a whole latent."""
    latent = geometry.kv_lora_rank + geometry.qk_rope_head_dim
    entries = latent or 2 * geometry.size(Axis.KV) // geometry.pieces(Axis.KV, ranks)
    return entries * _CACHE_ITEM_BYTES * plan.source.inventory.attention_layers


def _verdict(engine: Engine, plan: Plan) -> Record:
    findings = engine.findings(plan)
    return {
        "version": engine.version,
        "loads": all(finding.flag for finding in findings),
        "flags": [finding.flag for finding in findings if finding.flag],
        "obstacles": [
            {"cause": finding.cause, "option": finding.option}
            for finding in findings
            if not finding.flag
        ],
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
    """The same tensor of every layer and expert makes one entry."""
    families: Counter[tuple[str, str, tuple[int, ...], tuple[int, ...], int]] = Counter()
    for growth in growths:
        split, first = growth.split, growth.split.tensors[0]
        name = split.rule.module + split.ending
        if growth.shape != first.shape:
            families[name, first.dtype, first.shape, growth.shape, growth.added_bytes] += len(
                split.tensors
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
