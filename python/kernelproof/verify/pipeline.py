"""A run from top to bottom: what the user asked for, a plan, and its rows."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from kernelproof.builder.build import Outcome, Say, build_all, rebuild_stale
from kernelproof.errors import BuildError, DeviceError, KernelproofError, UsageError
from kernelproof.files import check_writable, real_path
from kernelproof.impls.base import Subject
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import Candidate, Foreign, foreign_subjects
from kernelproof.impls.staged import by_backend, staged_subjects
from kernelproof.models.cases import ON_SIMULATORS
from kernelproof.models.coverage import Coverage, Evidence
from kernelproof.prebuilt.find import checkout, chosen_folder
from kernelproof.report.files import Reports, read_rows
from kernelproof.report.rows import grouped, target_of
from kernelproof.report.text import warn
from kernelproof.row import DECLINED, WRONG_ANSWERS, Row, Status, failed_step
from kernelproof.specs.case import Case
from kernelproof.specs.spec import Spec
from kernelproof.verify.lookup import reference_spec, spec_of
from kernelproof.verify.reuse.journal import Journal, facts_of, keys_of
from kernelproof.verify.reuse.traces import changed_traces
from kernelproof.verify.select import Selection, select_each
from kernelproof.verify.shrink import shrink_failures
from kernelproof.verify.trial.rows import Options, answer
from kernelproof.verify.workers.cluster import Cluster
from kernelproof.verify.workers.pool import local_workers, run_on
from kernelproof.verify.workers.sharing import Shard, default_budget

# Passes rows on as they finish. It is also told their number, and their subject's name.
Follow = Callable[[Iterable[Row], int, str], Iterable[Row]]
Shrinks = Literal["nothing", "wrong answers", "crashes too"]  # a crash takes a process a trial


@dataclass(frozen=True)
class Task:
    subject: Subject
    cases: Sequence[Case]
    options: Options = field(default_factory=Options)
    skips_declined: bool = False
    spec: Spec | None = None  # of all its cases, if no worker could look it up


@dataclass(frozen=True)
class Running:
    """How a run is split, continued and spread."""

    shard: Shard | None = None
    resume: bool = False
    changed: bool = False
    ray: str | None = None
    memory: float = 0  # GiB, for all the cases that run at once on a host
    keep_failed: Path | None = None


@dataclass(frozen=True)
class Plan:
    tasks: Sequence[Task]
    in_process: bool = False  # without workers: a debugger works, and a crash ends the caller
    shrinks: Shrinks = "nothing"
    running: Running = field(default_factory=Running)
    reports: Reports | None = None  # the journals lie beside these
    cluster: Cluster | None = None
    failed_steps: Sequence[Row] = ()  # of the back ends that cannot be verified
    least_status: int = 0  # that those give the command
    coverage: Coverage | None = None  # of --model, whose every part must be verified
    idle: Sequence[Subject] = ()  # can run none of that model's cases, which is no pass


@contextlib.contextmanager
def planned(
    choice: Choice,
    selection: Selection,
    options: Options,
    running: Running,
    reports: Reports,
    say: Say,
    is_seed_chosen: bool = True,
) -> Iterator[Plan]:
    """Builds what must be built, and finds the subjects and their cases. It holds the cluster."""
    with contextlib.ExitStack() as stack:
        choice = replace(choice, are_cases_picked=bool(selection.only or selection.failed))
        cluster = None
        if running.ray is not None:
            cluster = stack.enter_context(contextlib.closing(Cluster(running.ray, choice)))
        subjects, failed_steps, least_status = _subjects(choice, cluster, selection.spec_file, say)
        reports.check([s.backend for s in subjects] + [row.backend for row in failed_steps])

        last = {s: _last_failures(s, reports) for s in subjects} if selection.failed else {}
        again = {subject: _names_of(rows, selection.coverage) for subject, rows in last.items()}
        if last:
            # On other data, or without --strict, a failure might pass with nothing mended.
            failures = [row for rows in last.values() for row in rows]
            seeds = [row.extra["seed"] for row in failures if "seed" in row.extra]
            seed = seeds[0] if seeds and not is_seed_chosen else options.seed
            strict = options.strict or any(row.extra.get("strict") for row in failures)
            options = replace(options, seed=seed, strict=strict)
            selection = replace(selection, seed=seed, names=frozenset().union(*again.values()))
            subjects = [subject for subject in subjects if last[subject]]

        tasks, lists = [], select_each(subjects, selection) if subjects else []
        for subject, cases in zip(subjects, lists, strict=True):
            if own := [case for case in cases if not last or case.name in again[subject]]:
                tasks.append(Task(subject, own, options, DECLINED in selection.skip))
        if not tasks and not failed_steps:
            raise UsageError("no case is selected: none failed in the last report")
        for task in tasks:
            check_reference(task, running.memory)
        shrinks: Shrinks = "nothing" if cluster else "wrong answers"
        plan = Plan(tasks, False, shrinks, running, reports, cluster, failed_steps, least_status)
        idle = [each for each, cases in zip(subjects, lists, strict=True) if not cases]
        yield replace(plan, coverage=selection.coverage, idle=idle)


def check_reference(task: Task, memory: float = 0) -> None:
    """Refuses, before any case runs, a user's reference that cannot serve. `memory` is in GiB."""
    if isinstance(task.subject, Candidate):
        spec = reference_spec(task.subject.reference)
        spec.check_kernel(Path(task.subject.argument))
        spec.check(task.cases, int(memory * 2**30) or default_budget())


def _subjects(
    choice: Choice, cluster: Cluster | None, spec: Path | None, say: Say
) -> tuple[list[Subject], list[Row], int]:
    """With a row for each back end that cannot be verified, and the exit status of the worst."""
    if cluster and choice.is_foreign:
        return cluster.subjects(choice, spec), [], 0
    if subjects := foreign_subjects(choice):
        return subjects, [], 0

    unbuilt = [outcome for outcome in _build(choice, say) if outcome.status == "BUILD_FAIL"]
    failed = [failed_step("build", each.target, each.backend, each.detail) for each in unbuilt]
    try:
        choices, status = by_backend(choice), 0
    except BuildError:
        if not failed:
            raise
        return [], failed, 0
    if cluster and len(choices) > 1:
        names = ", ".join(choices)
        raise UsageError(f"--ray runs one back end. Choose among {names} with --backend.")
    for backend, own in choices.items():
        try:
            if all(each.backend != backend for each in unbuilt):  # else it is of other sources
                subjects += cluster.subjects(own, spec) if cluster else staged_subjects(own)
        except (BuildError, DeviceError) as error:
            if len(choices) == 1 and not failed:
                raise
            step = "device" if isinstance(error, DeviceError) else "build"
            failed.append(failed_step(step, backend, backend, str(error)))  # the others go on
            status = max(status, error.exit_status)
    return subjects, failed, status


def _build(choice: Choice, say: Say) -> list[Outcome]:
    named = chosen_folder(choice.prebuilt)
    if choice.build == "all":
        return build_all([choice.backend] if choice.backend else [], choice.arch, named, say)
    if choice.build == "nothing" or named or not (root := checkout()):
        return []
    archs = {backend: own.arch for backend, own in by_backend(choice).items()}
    archs |= {"sim": ()} if archs.keys() & {"cuda", "hip"} else {}
    return [each for name, own in archs.items() for each in rebuild_stale(root, name, own, say)]


def _last_failures(subject: Subject, reports: Reports) -> list[Row]:
    rows = read_rows(reports.json_of(subject.backend))
    return [r for r in rows if target_of(r) == subject.name and (r.failed or r.is_unverified)]


def _names_of(rows: Sequence[Row], coverage: Coverage | None) -> set[str]:
    """With the cases of each part of a model that is among them."""
    names = {row.name for row in rows}
    if coverage:
        lacking = [
            own for part, own in coverage.proofs.items() if coverage.gaps[part].name in names
        ]
        names |= {case.name for proof in lacking for case in proof.cases if "quick" in case.suites}
    return names


@dataclass
class _Share:
    """This run's part of a task."""

    task: Task
    cases: Sequence[Case]
    rows: dict[str, Row] = field(default_factory=dict)  # so far, by name
    journal: Journal | None = None
    keys: dict[str, str] = field(default_factory=dict)  # of its cases, in the journal
    changes: list[str] = field(default_factory=list)  # that undid some of the journal's rows

    def in_order(self) -> list[Row]:
        return [self.rows[case.name] for case in self.cases]


def verify(
    plan: Plan, say: Say = lambda line, end="": None, follow: Follow = lambda rows, *_: rows
) -> list[Row]:
    """A row for each case, in the plan's order. `row.exit_status` says whether they pass."""
    shard, keep_failed = plan.running.shard, plan.running.keep_failed
    if keep_failed and not plan.cluster:
        check_writable(keep_failed / "case")
    shares = [_Share(task, _own_cases(plan, task)) for task in plan.tasks]
    if shard and shares and not any(share.cases for share in shares):
        raise UsageError(f"no case is selected: there are fewer than {shard.index} to share")

    with contextlib.ExitStack() as stack:
        if plan.reports:
            _open_journals(plan, plan.reports, shares, stack, say)
        for share in shares:
            _run(plan, share, say, follow)

    for subject, own in grouped(shares, lambda share: share.task.subject).items():
        if isinstance(subject, Foreign):
            _spread_simulator(subject, [row for share in own for row in share.in_order()])
    for share in shares:
        _finish(plan, share)
    gaps = _judge_parts(plan.coverage, shares, plan.idle, say) if plan.coverage else []
    return [*(row for share in shares for row in share.in_order()), *gaps, *plan.failed_steps]


def _own_cases(plan: Plan, task: Task) -> Sequence[Case]:
    if not (shard := plan.running.shard):
        return task.cases
    witnesses = plan.coverage.witnesses(task.cases) if plan.coverage else []
    return list({case.name: case for case in (*shard.of(task.cases), *witnesses)}.values())


def _judge_parts(
    coverage: Coverage, shares: Sequence[_Share], idle: Sequence[Subject], say: Say
) -> list[Row]:
    """Lists the model's parts. The rows are for those that no case could verify."""
    shown = [(share.task.subject, share.rows, share.task.cases) for share in shares]
    targets = {
        subject.name: Evidence(subject.backend, rows, cases, subject.is_simulated)
        for subject, rows, cases in (*shown, *((subject, {}, ()) for subject in idle))
    }
    is_reduced = any(evidence.is_simulated for evidence in targets.values())
    for line in ("", *coverage.listing(targets), *[ON_SIMULATORS] * is_reduced, ""):
        say(line)
    return [row for name, evidence in targets.items() for row in coverage.rows(name, evidence)]


def _open_journals(
    plan: Plan, reports: Reports, shares: Sequence[_Share], stack: contextlib.ExitStack, say: Say
) -> None:
    """Checks every one before any case runs, and takes over the rows that still stand."""
    running, shard = plan.running, plan.running.shard
    by_path = grouped(shares, lambda it: _journal_path(reports, it.task.subject.backend, shard))
    flag = "--resume" if running.resume else "--changed" if running.changed else ""
    find_changes = plan.cluster.changed_traces if plan.cluster else changed_traces

    for path, own in by_path.items():
        try:
            journal = stack.enter_context(contextlib.closing(Journal(path)))
        except UsageError as error:
            if flag:
                raise
            warn(f"This run cannot be resumed: {error}.")
            continue
        tasks = [share.task for share in own]
        facts = {t.subject.name: facts_of(t.subject, t.cases, t.options) for t in tasks}
        journal.start(facts, flag)
        if journal.is_outdated:
            say(f"{path} does not say what code gave its rows, so every case is run again.")
        for share in own:
            subject = share.task.subject
            share.journal, share.keys = journal, keys_of(subject, share.cases, share.task.options)
            if flag:
                share.rows, share.changes = journal.standing(
                    subject.name, share.keys, running.changed, partial(find_changes, subject)
                )

    # Outputs last for one run, so a case that one compared subject repeats is repeated by all.
    compared = [
        s for s in shares if s.task.subject.keeps_outputs_in or s.task.subject.compares_with
    ]
    for name in {case.name for s in compared for case in s.cases if case.name not in s.rows}:
        for share in compared:
            share.rows.pop(name, None)


def _journal_path(reports: Reports, backend: str, shard: Shard | None) -> Path:
    report = real_path(reports.json_of(backend))
    if report.is_relative_to("/proc") or (report.exists() and not report.is_file()):  # a pipe
        report = Reports().json_of(backend)
    piece = f".{shard.index}of{shard.count}" if shard else ""
    return report.with_name(f"{report.name[:200]}{piece}.journal")


def _run(plan: Plan, share: _Share, say: Say, follow: Follow) -> None:
    subject, rows, changes = share.task.subject, share.rows, share.changes
    total = len(share.cases)
    say(subject.notice or f"{subject.name}: {total} cases")
    if changes:
        more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
        say(f"Changed since the last run: {', '.join(changes[:3])}{more}.")
    if plan.running.resume:
        say(f"Resuming: {len(rows)} of {total} cases were done.")
    elif plan.running.changed:
        say(f"Reused {len(rows)} of {total} verdicts, which were GREEN on the same code.")
        for row in rows.values():
            row.extra["reused"] = True

    left = [case for case in share.cases if case.name not in rows]
    try:
        with contextlib.closing(_finishing(plan, share.task, left)) as finishing:
            for row in follow(finishing, len(left), subject.name):
                if share.journal:
                    share.journal.add(subject.name, share.keys[row.name], row)
                rows[row.name] = row
    except (KeyboardInterrupt, KernelproofError):
        if share.journal and rows:
            done = f"{len(rows)} of {total} cases are done"
            advice = "Repeat the command" if plan.running.changed else "Add --resume"
            warn(f"{subject.name}: {done}. {advice} to run the rest.")
        raise


def _finishing(plan: Plan, task: Task, cases: Sequence[Case]) -> Generator[Row, None, None]:
    subject, options, running = task.subject, task.options, plan.running
    if plan.in_process:
        impl = subject.open(subject.devices[0])
        return (answer(task.spec or spec_of(case), case, subject, impl, options) for case in cases)
    make_workers = plan.cluster.workers if plan.cluster else local_workers
    workers = make_workers(subject, options, int(running.memory * 2**30), running.keep_failed)
    return run_on(workers, subject, cases, options)


def _spread_simulator(subject: Subject, rows: Sequence[Row]) -> None:
    """A case may launch nothing: it was empty, or declined, or its worker crashed. Of a simulated
    op, such a row is no evidence from hardware."""
    answered = (row for row in rows if "worker_lost" not in row.extra)
    simulated = {row.family: row for row in answered if row.ran_on == "simulator"}
    judged = {row.family for row in rows if row.status in (Status.GREEN, *WRONG_ANSWERS)}
    for row in rows if simulated else ():
        if row.family in simulated or row.family not in judged:
            model = simulated.get(row.family) or next(iter(simulated.values()))
            if row.ran_on != model.ran_on:
                row.ran_on, row.device = model.ran_on, model.device

    if subject.must_simulate and judged and not (simulated or any(row.failed for row in rows)):
        raise UsageError(
            f"--on sim: {subject.name} launched nothing on the simulator. It must use CUDA, "
            "HIP or kernelproof.sim. For kernels on the CPU, leave the flag out."
        )


def _finish(plan: Plan, share: _Share) -> None:
    task, rows, shard = share.task, share.in_order(), plan.running.shard
    label = shard and shard.label(task.cases, task.options)
    for row in rows:
        if label:
            row.extra["shard"] = label
        if task.skips_declined and row.may_be_declined and row.extra.pop("unverified", False):
            row.extra["left_out"] = True
    if plan.shrinks != "nothing":
        results = zip(share.cases, rows, strict=True)
        shrink_failures(task.subject, results, task.options, plan.shrinks == "crashes too")
