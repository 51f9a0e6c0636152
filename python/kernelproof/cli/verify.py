"""Verify staged kernels against the float64 references.

Exits with 0 if every selected case was verified and none failed; 1 otherwise; 2 for wrong usage or
a missing or damaged build; 3 if the device that was asked for is not there.
"""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from kernelproof.cli import _arguments, _reference
from kernelproof.cli._arguments import record
from kernelproof.errors import UsageError
from kernelproof.impls.choice import Choice
from kernelproof.impls.foreign.subjects import Candidate
from kernelproof.report.files import Reports
from kernelproof.report.rows import grouped
from kernelproof.report.terminal import with_progress
from kernelproof.report.text import say
from kernelproof.row import exit_status
from kernelproof.verify.lookup import reference_spec
from kernelproof.verify.pipeline import Plan, Running, planned, verify
from kernelproof.verify.select import Selection
from kernelproof.verify.trial.rows import Options
from kernelproof.verify.workers.sharing import Shard

if TYPE_CHECKING:
    from kernelproof.matching.files.flashinfer.traces import Traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _arguments.add_target_flags(parser)
    _arguments.add_foreign_flags(parser)
    building = parser.add_mutually_exclusive_group().add_argument
    about = "first build all that this host can"
    building("--build", action="store_const", const="all", default="stale", help=about)
    about = "do not rebuild a target that is out of date"
    building("--no-build", dest="build", action="store_const", const="nothing", help=about)
    _arguments.add_selection_flags(parser)
    add("--failed", action="store_true", help="only the last report's failures")
    _arguments.add_trial_flags(parser)
    add("--shard", type=_shard, metavar="I/N", help="only the Ith of N pieces, counting from 1")
    reusing = parser.add_mutually_exclusive_group().add_argument
    reusing("--resume", action="store_true", help="run only what an earlier run left")
    about = "run only the cases whose code changed, or that are not yet GREEN"
    reusing("--changed", action="store_true", help=about)
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster, which must be up")
    about = "for all the cases that run at once on a host (default: 80%% of what is free)"
    add("--memory", type=_arguments.positive, metavar="GIB", help=about)
    about = "keep the files of each case that a program fails, in a folder under DIR"
    add("--keep-failed", type=_arguments.path, metavar="DIR", help=about)
    _arguments.add_report_flags(parser, "default: reports/<backend>.json")
    _reference.add_flags(parser, with_traces=True)


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return Shard(int(found[1]), int(found[2]))


def _traces(args: argparse.Namespace, plan: Plan, reports: Reports) -> "Traces":
    from kernelproof.matching.files.flashinfer.traces import Traces

    if args.shard or args.failed:
        raise UsageError("--traces needs each workload's cases together: no --shard or --failed")
    written = [reports.json_of(Candidate.backend), reports.junit, reports.html]
    if args.traces.resolve() in [path.resolve() for path in written if path]:
        raise UsageError(f"{args.traces} is named for two reports")
    subjects = [task.subject for task in plan.tasks if isinstance(task.subject, Candidate)]
    files = {subject.name: Path(subject.argument) for subject in subjects}
    return Traces(args.traces, reference_spec(args.reference), files)


def run(args: argparse.Namespace) -> int:
    _reference.gather(args)
    choice, selection = record(Choice, args), record(Selection, args)
    options, running, reports = record(Options, args), record(Running, args), record(Reports, args)
    with planned(choice, selection, options, running, reports, say, args.seed is not None) as plan:
        traces = _traces(args, plan, reports) if args.traces else None
        rows = verify(plan, say, with_progress)
        reports.write_and_print(rows, grouped(rows, lambda row: reports.json_of(row.backend)))
    if traces:
        say(traces.write(rows))
    for notice in filter(None, (task.subject.notice for task in plan.tasks)):
        say(notice)
    return max(exit_status(rows), plan.least_status)
