"""The flags that split, continue and distribute a run, and what they do."""

import argparse
import contextlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from kernelproof.cli import _arguments, _reports
from kernelproof.errors import KernelproofError, UsageError
from kernelproof.files import check_writable, real_path
from kernelproof.impls.base import Subject
from kernelproof.report.progress import with_progress
from kernelproof.row import Row
from kernelproof.run.cluster import Cluster
from kernelproof.run.journal import Journal, facts_of
from kernelproof.run.pool import local_stations, run_on
from kernelproof.run.shard import Shard
from kernelproof.run.shrink import with_smallest_failures
from kernelproof.specs.case import Case
from kernelproof.verify.rows import Options

Plan = tuple[Subject, list[Case]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shard", type=_shard, metavar="I/N", help="only the Ith of N pieces, counting from 1")
    add("--resume", action="store_true", help="run only what an earlier run left")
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
    options = Options(args.seed, args.slack, args.timeout)
    with contextlib.ExitStack() as stack:
        journals = _open_journals(plans, args, options, stack)
        return [
            row
            for subject, cases in plans
            for row in _run(subject, cases, args, options, journals.get(subject.name), cluster)
        ]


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
            if args.resume:
                raise
            print(f"This run cannot be resumed: {error}.", file=sys.stderr)
            continue
        journal.start(facts, resume=args.resume)
        journals |= dict.fromkeys(facts, journal)
    return journals


def _run(
    subject: Subject,
    every_case: list[Case],
    args: argparse.Namespace,
    options: Options,
    journal: Journal | None,
    cluster: Cluster | None,
) -> list[Row]:
    cases = args.shard.of(every_case) if args.shard else every_case
    rows = journal.rows_of(subject.name, cases) if journal else {}
    left = {case.name: case for case in cases if case.name not in rows}
    print(subject.notice or f"{subject.name}: {len(cases)} cases", flush=True)
    if args.resume:
        print(f"Resuming: {len(rows)} of {len(cases)} cases were done.", flush=True)

    make_stations = cluster.stations if cluster else local_stations
    stations = make_stations(subject, options, int((args.memory or 0) * 2**30), args.keep_failed)
    try:
        with contextlib.closing(run_on(stations, subject, [*left.values()], options)) as finishing:
            for row in with_progress(finishing, len(left), subject.name):
                if journal:
                    journal.add(subject.name, left[row.name], row)
                rows[row.name] = row
    except (KeyboardInterrupt, KernelproofError):
        if journal and rows:
            done = f"{len(rows)} of {len(cases)} cases are done"
            print(f"{subject.name}: {done}. Add --resume to run the rest.", file=sys.stderr)
        raise

    in_order = [rows[case.name] for case in cases]
    label = {"shard": args.shard.label(every_case, options)} if args.shard else {}
    for row in in_order:
        row.extra |= label
    return in_order if cluster else with_smallest_failures(subject, cases, in_order, options)
