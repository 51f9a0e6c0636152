"""Answers one case with a row that stands on its own."""

import shlex
from dataclasses import dataclass, replace

from kernelproof.catalog.lookup import spec_of, specs_of
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl, Subject
from kernelproof.numerics.formats import FLOATS
from kernelproof.row import Row, Status
from kernelproof.specs.case import HARDENING, Case
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.promises import BAD_INDICES
from kernelproof.specs.spec import Spec
from kernelproof.verify.trial import excused, outputs, run_trial
from kernelproof.verify.trial.spelling import nearly_named
from kernelproof.verify.trial.stand_ins import StandIns
from kernelproof.verify.trial.verdict import Verdict

NOT_OPENED = Impl(Host(""), "unknown", {})  # for the row of a case that never reached a device

_LONGEST_DETAIL = 2000


@dataclass(frozen=True)
class Options:
    seed: int = 0
    slack: float = 1.0
    timeout: float = 180.0
    strict: bool = False  # holds someone else's kernels to our extra promises, as ours always are


def answer(spec: Spec, case: Case, subject: Subject, impl: Impl, options: Options) -> Row:
    impl.device.begin_case()
    return conclude(case, _verdict(spec, case, subject, impl, options), subject, impl, options)


def _verdict(spec: Spec, case: Case, subject: Subject, impl: Impl, options: Options) -> Verdict:
    if subject.is_ours:
        return run_trial(spec, case, impl, options.seed, options.slack)
    kernel = impl.functions.get(case.op)
    if not kernel and (near := _nearly_named(case, impl)):
        advice = f"Rename it, or call it _{near} if it is not the op."
        return Verdict(Status.SKIPPED, f"it has no {case.op}, but has {near}. {advice}")

    def run(each: Case) -> Verdict:
        if (taken := spec.as_taken_by(kernel, each) if kernel else each) is None:
            return Verdict(Status.SKIPPED, "its signature cannot express it", is_left_out=True)
        return run_trial(spec, taken, impl, options.seed, options.slack, options.strict)

    verdict = run(case)
    is_declined = verdict.status is Status.REJECTED or (kernel and verdict.is_left_out)
    if not (is_declined and case.words) or HARDENING in case.tags:
        return verdict
    key = spec, case.model, options
    if key not in impl.memory:
        impl.memory[key] = StandIns(Combinations(spec, options.seed, case.model), run)
    stand_ins: StandIns = impl.memory[key]
    return stand_ins.verdict(case, verdict)


def _nearly_named(case: Case, impl: Impl) -> str:
    if case.op not in impl.memory:
        impl.memory[case.op] = nearly_named(case.op, impl.functions, specs_of(case))
    return str(impl.memory[case.op])


def conclude(case: Case, verdict: Verdict, subject: Subject, impl: Impl, options: Options) -> Row:
    """`impl` says where it ran."""
    ours, other = verdict.results, subject.compares_with
    if ours and subject.keeps_outputs_in:
        outputs.keep(subject.keeps_outputs_in, case, ours)
    if ours and other and other.keeps_outputs_in:
        theirs = outputs.kept(other.keeps_outputs_in, case)
        if ours.keys() == theirs.keys():
            verdict.extra["versus"] = outputs.difference(ours, theirs, verdict.expected, other.name)
    crashed = verdict.status is Status.LAUNCH_FAIL and "worker_lost" in verdict.extra
    if crashed and not (subject.is_ours or options.strict):
        is_invited = spec_of(case).promise_of(case) is BAD_INDICES
        verdict = excused(verdict, BAD_INDICES) if is_invited else verdict
    return _row(case, verdict, subject, impl, options)


def _is_unverified(case: Case, verdict: Verdict, subject: Subject, options: Options) -> bool:
    """Whether the case needed a verdict, and has none."""
    if verdict.status is Status.REJECTED and not subject.is_ours:  # for ours it is a failure
        return options.strict or HARDENING not in case.tags
    is_skipped = verdict.status is Status.SKIPPED and not verdict.is_left_out
    return is_skipped and HARDENING not in case.tags


def _row(case: Case, verdict: Verdict, subject: Subject, impl: Impl, options: Options) -> Row:
    ran = replace(case, name=verdict.ran_instead.name) if verdict.ran_instead else case
    row = Row(
        family=case.op,
        name=case.name,
        status=verdict.status,
        dtype=case.dtype.name if case.dtype in FLOATS else "fp32",  # readers know only these
        shape=list(case.shape),
        detail=verdict.detail[:_LONGEST_DETAIL],
        extra={
            "target": subject.name,
            "tags": list(case.tags),
            "seed": options.seed,
            "slack": options.slack,
            **({} if case.dtype in FLOATS else {"element_type": case.dtype.name}),
            **({} if subject.is_ours else {"foreign": True}),
            **({"strict": True} if options.strict else {}),
            **({"unverified": True} if _is_unverified(case, verdict, subject, options) else {}),
            **({"left_out": True} if verdict.is_left_out else {}),
            **impl.extra,
            **verdict.extra,
        },
        backend=subject.backend,
        device=impl.device.name,
        ran_on=impl.ran_on,
        artifact_sha256=subject.artifact_sha256(case.op),
        replay=_replay_command(ran, subject, options) if subject.flags else "",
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


def _replay_command(case: Case, subject: Subject, options: Options) -> str:
    words = ["kernelproof", "replay", case.name, *case.flags, *subject.flags]
    words += ["--seed", str(options.seed)]
    words += ["--slack", repr(options.slack)] if options.slack != 1 else []
    words += ["--strict"] * options.strict
    variables = [f"{name}={shlex.quote(value)}" for name, value in subject.variables.items()]
    return " ".join([*variables, shlex.join(words)])
