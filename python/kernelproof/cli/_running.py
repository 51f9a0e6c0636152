"""The flags that split, continue and distribute a run, and what they do."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelproof.cli import _arguments, _reports
from kernelproof.errors import KernelproofError, UsageError
from kernelproof.files import check_writable, real_path
from kernelproof.impls.base import Subject
from kernelproof.impls.foreign.subjects import Foreign
from kernelproof.report.progress import with_progress
from kernelproof.row import Row, Status
from kernelproof.specs.case import Case
from kernelproof.verify.reuse.journal import Journal
from kernelproof.verify.reuse.keys import facts_of, keys_of
from kernelproof.verify.reuse.standing import Standing, standing_rows
from kernelproof.verify.reuse.traces import changed_traces
from kernelproof.verify.shard import Shard
from kernelproof.verify.shrink import with_smallest_failures
from kernelproof.verify.simulated_rows import spread_simulator
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.cluster import Cluster
from kernelproof.verify.workers.pool import local_stations, run_on

Plan = tuple[Subject, list[Case]]


@dataclass
class _Share:
    """This run's part of one plan."""

    subject: Subject
    every_case: list[Case]  # of all shards
    cases: list[Case]
    journal: Journal | None
    keys: dict[str, str]
    standing: Standing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shard", type=_shard, metavar="I/N", help="only the Ith of N pieces, counting from 1")
    reusing = parser.add_mutually_exclusive_group().add_argument
    reusing("--resume", action="store_true", help="run only what an earlier run left")
    about = "run only the cases whose code changed, or that are not yet GREEN"
    reusing("--changed", action="store_true", help=about)
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, which must be up")
    add(
        "--memory",
        type=_arguments.positive,
        metavar="GIB",
        help="for all the cases that run at once on a host (default: 80%% of what is free)",
    )
    add(
        "--keep-failed",
        type=_arguments.path,
        metavar="DIR",
        help="keep the files of each case that a program fails, in a folder under DIR",
    )


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return Shard(int(found[1]), int(found[2]))


def run_plans(
    plans: Sequence[Plan], args: argparse.Namespace, cluster: Cluster | None
) -> list[Row]:
    """Each subject's rows, in the order of its cases."""
    if args.keep_failed and not cluster:
        check_writable(args.keep_failed / "case")
    if args.shard and plans and not any(args.shard.of(cases) for _, cases in plans):
        raise UsageError(f"no case is selected: there are fewer than {args.shard.index} to share")
    options = Options(args.seed, args.slack, args.timeout, args.strict)
    with contextlib.ExitStack() as stack:
        journals = _open_journals(plans, args, options, stack)
        shares = [_share(plan, args, options, journals, cluster) for plan in plans]
        _keep_comparisons_whole(shares)
        return [row for share in shares for row in _run(share, args, options, cluster)]


def _journal_path(args: argparse.Namespace, backend: str) -> Path:
    report = real_path(_reports.json_path(args, backend))
    if report.is_relative_to("/proc") or (report.exists() and not report.is_file()):  # a pipe
        report = Path("reports", f"{backend}.json")
    piece = f".{args.shard.index}of{args.shard.count}" if args.shard else ""
    return report.with_name(f"{report.name[:200]}{piece}.journal")


def _open_journals(
    plans: Sequence[Plan], args: argparse.Namespace, options: Options, stack: contextlib.ExitStack
) -> dict[str, Journal]:
    """By their subjects' names. Every one is checked before any case runs."""
    paths = {subject.name: _journal_path(args, subject.backend) for subject, _ in plans}
    journals: dict[str, Journal] = {}
    for path in dict.fromkeys(paths.values()):
        facts = {s.name: facts_of(s, cases, options) for s, cases in plans if paths[s.name] == path}
        try:
            journal = stack.enter_context(contextlib.closing(Journal(path)))
        except UsageError as error:
            if args.resume or args.changed:
                raise
            print(f"This run cannot be resumed: {error}.", file=sys.stderr)
            continue
        if args.resume or args.changed:
            journal.read("--resume" if args.resume else "--changed")
        if args.resume:
            journal.check_same_run(facts)
        if journal.is_outdated:
            print(f"{path} does not say what code gave its rows, so every case is run again.")
        journal.start(facts, tidy=args.changed)
        journals |= dict.fromkeys(facts, journal)
    return journals


def _share(
    plan: Plan,
    args: argparse.Namespace,
    options: Options,
    journals: dict[str, Journal],
    cluster: Cluster | None,
) -> _Share:
    subject, every_case = plan
    cases = args.shard.of(every_case) if args.shard else every_case
    keys, journal = keys_of(subject, cases, options), journals.get(subject.name)
    standing = Standing({}, [])
    if journal and (args.resume or args.changed):
        find_changes = cluster.changed_traces if cluster else changed_traces
        standing = standing_rows(journal, subject, keys, args.changed, find_changes)
    return _Share(subject, every_case, cases, journal, keys, standing)


def _keep_comparisons_whole(shares: Sequence[_Share]) -> None:
    """Outputs last for one run, so a case that one subject repeats is repeated by all."""
    compared = [s for s in shares if s.subject.keeps_outputs_in or s.subject.compares_with]
    for name in {name for s in compared for name in s.keys.keys() - s.standing.rows.keys()}:
        for share in compared:
            share.standing.rows.pop(name, None)


def _say_what_stands(share: _Share, args: argparse.Namespace) -> None:
    count, changes = f"{len(share.standing.rows)} of {len(share.cases)}", share.standing.changes
    if changes:
        more = f", and {len(changes) - 3} more" if len(changes) > 3 else ""
        print(f"Changed since the last run: {', '.join(changes[:3])}{more}.")
    if args.resume:
        print(f"Resuming: {count} cases were done.", flush=True)
    elif args.changed:
        print(f"Reused {count} verdicts, which were GREEN on the same code.", flush=True)


def _check_simulated(subject: Subject, rows: Sequence[Row]) -> None:
    has_passed = any(row.status is Status.GREEN for row in rows) and not any(r.failed for r in rows)
    if subject.must_simulate and has_passed and all(row.ran_on != "simulator" for row in rows):
        raise UsageError(
            f"--on sim: {subject.name} launched nothing on the simulator. It must use the shared "
            "CUDA or HIP runtime, or kernelproof.sim. For kernels on the CPU, leave the flag out."
        )


def _run(
    share: _Share, args: argparse.Namespace, options: Options, cluster: Cluster | None
) -> list[Row]:
    subject, cases, journal = share.subject, share.cases, share.journal
    rows = dict(share.standing.rows)
    left = {case.name: case for case in cases if case.name not in rows}
    print(subject.notice or f"{subject.name}: {len(cases)} cases", flush=True)
    _say_what_stands(share, args)
    for row in rows.values() if args.changed else ():
        row.extra["reused"] = True

    make_stations = cluster.stations if cluster else local_stations
    stations = make_stations(subject, options, int((args.memory or 0) * 2**30), args.keep_failed)
    try:
        with contextlib.closing(run_on(stations, subject, [*left.values()], options)) as finishing:
            for row in with_progress(finishing, len(left), subject.name):
                if journal:
                    journal.add(subject.name, share.keys[row.name], row)
                rows[row.name] = row
    except (KeyboardInterrupt, KernelproofError):
        if journal and rows:
            done = f"{len(rows)} of {len(cases)} cases are done"
            advice = "Repeat the command" if args.changed else "Add --resume"
            print(f"{subject.name}: {done}. {advice} to run the rest.", file=sys.stderr)
        raise

    in_order = [rows[case.name] for case in cases]
    if isinstance(subject, Foreign):
        spread_simulator(in_order)
        _check_simulated(subject, in_order)
    label = {"shard": args.shard.label(share.every_case, options)} if args.shard else {}
    for row in in_order:
        row.extra |= label
    return in_order if cluster else with_smallest_failures(subject, cases, in_order, options)
