"""Turns a verdict into a row that stands on its own."""

import shlex
from dataclasses import dataclass, field
from typing import Any

from kernelproof.impls.base import Impl, Subject
from kernelproof.row import Row
from kernelproof.specs.case import Case
from kernelproof.specs.lookup import spec_of
from kernelproof.verify import outputs
from kernelproof.verify.trial import Verdict, run_trial

_LONGEST_DETAIL = 2000


@dataclass(frozen=True)
class Options:
    seed: int = 0
    slack: float = 1.0
    timeout: float = 180.0


@dataclass(frozen=True)
class Site:
    """Where a worker runs, as the worker itself found."""

    device: str = ""
    ran_on: str = "unknown"
    extra: dict[str, Any] = field(default_factory=dict)


def replay_command(case: Case, subject: Subject, options: Options) -> str:
    words = ["kernelproof", "replay", case.name, *case.flags, *subject.replay_flags()]
    words += ["--seed", str(options.seed)]
    words += ["--slack", repr(options.slack)] if options.slack != 1 else []
    variables = [f"{name}={shlex.quote(v)}" for name, v in subject.replay_environment().items()]
    return " ".join([*variables, shlex.join(words)])


def answer(case: Case, impl: Impl, subject: Subject, site: Site, options: Options) -> Row:
    """All that a worker does for one case."""
    verdict = run_trial(spec_of(case), case, impl, options.seed, options.slack)
    return conclude(case, verdict, subject, site, options)


def conclude(case: Case, verdict: Verdict, subject: Subject, site: Site, options: Options) -> Row:
    if verdict.results and subject.keeps_outputs_in:
        outputs.keep(subject.keeps_outputs_in, case, verdict.results)
    if verdict.results and (other := subject.compares_with) and other.keeps_outputs_in:
        theirs = outputs.kept(other.keeps_outputs_in, case)
        if difference := outputs.difference(verdict.results, theirs, verdict.expected):
            verdict.extra["versus"] = {"target": other.name, **difference}
    return make_row(case, verdict, subject, site, options)


def make_row(case: Case, verdict: Verdict, subject: Subject, site: Site, options: Options) -> Row:
    row = Row(
        family=case.op,
        name=case.name,
        status=verdict.status,
        dtype=case.dtype.name if case.dtype.is_float else "fp32",  # readers know only the floats
        shape=list(case.shape),
        detail=verdict.detail[:_LONGEST_DETAIL],
        extra={
            "target": subject.name,
            "tags": list(case.tags),
            "seed": options.seed,
            "slack": options.slack,
            **({} if case.dtype.is_float else {"element_type": case.dtype.name}),
            **({} if subject.is_ours else {"foreign": True}),
            **site.extra,
            **verdict.extra,
        },
        backend=subject.backend,
        device=site.device,
        ran_on=site.ran_on,
        artifact_sha256=subject.artifact_sha256(case.op),
        replay=replay_command(case, subject, options),
    )
    if judgements := verdict.judgements:
        worst = max(judgements, key=lambda judgement: (judgement.margin > 0, judgement.share))
        row.max_abs_diff = max(judgement.max_abs_diff for judgement in judgements)
        row.max_rel_diff = max(judgement.max_rel_diff for judgement in judgements)
        row.atol, row.margin = worst.bound, worst.margin
        row.extra["share_of_bound"] = worst.share
        if biases := [judgement.bias for judgement in judgements if judgement.bias is not None]:
            row.extra["bias"] = max(biases, key=abs)
    return row
