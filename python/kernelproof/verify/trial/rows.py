"""Answers one case with a row that stands on its own."""

import hashlib
import pickle
import shlex
import sys
import tempfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kernelproof.catalog.lookup import specs_in
from kernelproof.device.host import Host
from kernelproof.impls.base import Impl, Subject
from kernelproof.impls.program import Program, writing_in
from kernelproof.numerics.expected import Bounded, Expected
from kernelproof.numerics.formats import FLOATS
from kernelproof.row import NoAnswerError, Row, Status, Versus
from kernelproof.specs.case import AFTER_OTHER_DATA, HARDENING, Case
from kernelproof.specs.combinations import Combinations
from kernelproof.specs.operand import Operand
from kernelproof.specs.promises import BAD_INDICES, SAME_BITS
from kernelproof.specs.reference import VARIED
from kernelproof.specs.spec import Results, Spec
from kernelproof.verify.lookup import shape_of, spec_of
from kernelproof.verify.trial import excused, run_trial
from kernelproof.verify.trial.spelling import nearly_named
from kernelproof.verify.trial.stand_ins import StandIns
from kernelproof.verify.trial.verdict import Verdict, judged, place_of, said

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
    if case.reference:
        return _against_reference(spec, case, impl, options)
    if subject.is_ours and not subject.wraps_a_vendor:
        return run_trial(spec, case, impl, options.seed, options.slack)
    kernel = impl.functions.get(case.op)
    if not (kernel or subject.is_ours) and (near := _nearly_named(case, impl)):
        advice = f"Rename it, or call it _{near} if it is not the op."
        return Verdict(Status.SKIPPED, f"it has no {case.op}, but has {near}. {advice}")

    def run(each: Case) -> Verdict:
        if (taken := spec.as_taken_by(kernel, each) if kernel else each) is None:
            return Verdict(Status.SKIPPED, "its signature cannot express it", is_left_out=True)
        taken = replace(taken, rounded=case.rounded)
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


def _against_reference(spec: Spec, case: Case, impl: Impl, options: Options) -> Verdict:
    if impl.failure:
        return Verdict(*impl.failure)
    verdict = run_trial(spec, case, impl, options.seed, options.slack, options.strict)
    if VARIED in case.tags and "inconclusive" in verdict.extra:  # the data was our own idea
        verdict.is_left_out, verdict.detail = True, f"on varied data, {verdict.detail}"
        verdict.extra.pop("unverified", None)
    elif VARIED not in case.tags and verdict.status is Status.GREEN and impl.measure:
        try:
            verdict.extra.update(impl.measure(case))
        except Exception as error:
            return Verdict(Status.LAUNCH_FAIL, f"as it was timed: {said(error)}{place_of(error)}")
    return verdict


def _nearly_named(case: Case, impl: Impl) -> str:
    if case.op not in impl.memory:
        impl.memory[case.op] = nearly_named(case.op, impl.functions, specs_in(case.spec_file))
    return str(impl.memory[case.op])


def answer_with_program(
    case: Case, program: Program, impl: Impl, options: Options, scratch: Path
) -> Row:
    """A program has memory of its own, so there is nothing to guard."""
    program.check_unchanged()
    program.last_ran_on = None
    with writing_in(scratch):
        folder = Path(tempfile.mkdtemp(prefix="case-", dir=scratch))
    try:
        with np.errstate(all="ignore"):
            verdict = _programs_verdict(case, program, impl.extra["device_id"], options, folder)
    except NoAnswerError as error:
        verdict = Verdict(error.status, str(error))
    impl = replace(impl, opened_on=program.last_ran_on or impl.ran_on)
    return conclude(case, verdict, program, impl, options)


def _programs_verdict(
    case: Case, program: Program, device: int, options: Options, folder: Path
) -> Verdict:
    if (problem := program.problem_of(case)) is None:
        detail = "the program's variables cannot describe it"
        return Verdict(Status.SKIPPED, detail, is_left_out=True)
    spec = spec_of(case)
    arguments = spec.arguments(case, options.seed)

    def run() -> Verdict:
        bits = program.attend(problem, [arguments[name].bits for name in "qkv"], device, folder)
        return judged(spec, case, arguments, {"out": Operand(case.dtype, bits)}, options.slack)

    verdict = run()
    # Starting a program takes seconds on a device, so only these cases are run twice.
    if verdict.status is not Status.GREEN or case.setting != AFTER_OTHER_DATA:
        return verdict
    again = run()
    if differing := np.count_nonzero(again.results["out"].bits != verdict.results["out"].bits):
        detail = f"a second run gave other bits in {differing} elements"
        if options.strict or program.is_ours or again.status is not Status.GREEN:
            return replace(again, status=Status.FAULT, detail=f"{detail}. {again.detail}".strip())
        verdict.note(SAME_BITS, detail)
    return verdict


def conclude(case: Case, verdict: Verdict, subject: Subject, impl: Impl, options: Options) -> Row:
    """`impl` says where it ran."""
    ours, other = verdict.results, subject.compares_with
    if ours and subject.keeps_outputs_in:
        _keep(subject.keeps_outputs_in, case, ours)
    if ours and other and other.keeps_outputs_in:
        theirs = kept_results(other.keeps_outputs_in, case)
        if ours.keys() == theirs.keys():
            verdict.extra["versus"] = _difference(ours, theirs, verdict.expected, other.name)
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
        shape=shape_of(case),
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
    if verdict.results:
        row.extra["output_crc"] = _checksum(verdict.results)
    if judgements := verdict.judgements:
        worst = max(judgements, key=lambda judgement: (judgement.margin > 0, judgement.share))
        row.max_abs_diff = max(judgement.max_abs_diff for judgement in judgements)
        row.max_rel_diff = max(judgement.max_rel_diff for judgement in judgements)
        row.atol, row.margin = worst.bound, worst.margin
        row.extra["share_of_bound"] = worst.share
        if biases := [judgement.bias for judgement in judgements if judgement.bias is not None]:
            row.extra["bias"] = max(biases, key=abs)
    return row


def _checksum(results: Results) -> str:
    crc = 0
    for name in sorted(results):
        crc = zlib.crc32(np.ascontiguousarray(results[name].bits).data, crc)
    return f"{crc:08x}"


def _replay_command(case: Case, subject: Subject, options: Options) -> str:
    words = ["kernelproof", "replay", case.name, *case.flags, *subject.flags]
    words += ["--seed", str(options.seed)]
    words += ["--slack", repr(options.slack)] if options.slack != 1 else []
    words += ["--strict"] * options.strict
    variables = [f"{name}={shlex.quote(value)}" for name, value in subject.variables.items()]
    return " ".join([*variables, shlex.join(words)])


def _results_file(folder: Path, case: Case) -> Path:
    return folder / hashlib.sha256(f"{case.name} {case.shape}".encode()).hexdigest()


def _keep(folder: Path, case: Case, results: Results) -> None:
    """`folder` is the run's own, and temporary. A worker on another host has none."""
    if folder.is_dir():
        _results_file(folder, case).write_bytes(pickle.dumps(results))


def kept_results(folder: Path, case: Case) -> Results:
    try:
        results: Results = pickle.loads(_results_file(folder, case).read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):  # its worker was lost before or meanwhile
        return {}
    return results


def _difference(
    ours: Results, theirs: Results, expected: Mapping[str, Expected], to: str
) -> Versus:
    """How many elements differ, and the most that two finite ones do. Any NaN equals any other."""
    elements, differing, largest, share = 0, 0, 0.0, 0.0
    for name, result in ours.items():
        due, unequal = expected[name], result.bits != theirs[name].bits
        a, b = (result.dtype.decode(each.bits[unequal]) for each in (result, theirs[name]))
        bound = np.broadcast_to(due.bound if isinstance(due, Bounded) else 0, unequal.shape)
        differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
        with np.errstate(all="ignore"):
            gaps = np.abs(a - b)[differs]
            shares = np.nan_to_num(gaps / bound[unequal][differs], nan=sys.float_info.max)
        elements, differing = elements + unequal.size, differing + gaps.size
        largest = max(largest, float(np.max(gaps, where=np.isfinite(gaps), initial=0)))
        share = max(share, float(shares.max(initial=0)))
    return Versus(
        target=to,
        elements=elements,
        differing=differing,
        max_abs_diff=largest,
        share_of_bound=share,
    )
