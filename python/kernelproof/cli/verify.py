"""Verify staged kernels against the float64 references.

Exits with 0 if every selected case was verified and none failed; 1 otherwise; 2 for wrong usage or
a missing or damaged build; 3 if the device that was asked for is not there.
"""

import argparse
import contextlib

from kernelproof.builder.build import Outcome
from kernelproof.cli import _arguments, _cases, _foreign, _ray, _reports, _running
from kernelproof.cli._building import build_and_say, rebuild_stale, require_checkout
from kernelproof.cli._subjects import chosen_backends, subjects_of
from kernelproof.errors import BuildError, DeviceError, KernelproofError, UsageError
from kernelproof.impls.base import Subject
from kernelproof.prebuilt.find import checkout, chosen_folder
from kernelproof.report.json_file import read_rows
from kernelproof.report.rows import target_of
from kernelproof.row import DECLINED, Row, Status, exit_status, leave_out_declined
from kernelproof.verify.workers.cluster import Cluster


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_target_flags(parser)
    _foreign.add_arguments(parser)
    building = parser.add_mutually_exclusive_group().add_argument
    building("--build", action="store_true", help="first build all that this host can")
    building("--no-build", action="store_true", help="do not rebuild a target that is out of date")
    _cases.add_arguments(parser)
    parser.add_argument("--failed", action="store_true", help="only the last report's failures")
    _arguments.add_trial_flags(parser)
    _running.add_arguments(parser)
    _reports.add_arguments(parser)
    parser.set_defaults(seed=None)  # --failed takes its report's


def run(args: argparse.Namespace) -> int:
    if args.ray is None:
        return _verify(args, None)
    with contextlib.closing(_ray.join(args)) as cluster:
        return _verify(args, cluster)


def _verify(args: argparse.Namespace, cluster: Cluster | None) -> int:
    failures: list[Row] = []
    least_status = 0
    subjects = _ray.foreign_subjects(cluster, args) if cluster else _foreign.subjects(args)
    if not subjects:
        subjects, failures, least_status = _staged(args, cluster)
    backends = [subject.backend for subject in subjects] + [row.backend for row in failures]
    _reports.check_paths(args, backends)

    last = {s: _last_failures(args, s) for s in subjects} if args.failed else {}
    _repeat_settings(args, [row for rows in last.values() for row in rows])
    work = [(s, frozenset(row.name for row in last[s]) if last else None) for s in subjects]
    work = [(subject, names) for subject, names in work if names != frozenset()]
    plans = _cases.plans(args, work) if work else []
    if not plans and not failures:
        raise UsageError("no case is selected: none failed in the last report")
    rows = _running.run_plans(plans, args, cluster) + failures
    if DECLINED in args.skip:
        leave_out_declined(rows)
    _reports.report(rows, args)
    for notice in filter(None, (subject.notice for subject, _ in plans)):
        print(notice)
    return max(exit_status(rows), least_status)


def _staged(
    args: argparse.Namespace, cluster: Cluster | None
) -> tuple[list[Subject], list[Row], int]:
    """The staged targets to verify, a row for each back end that cannot be, and its exit status."""
    failures = _build(args)
    unbuilt = {row.backend for row in failures}  # what they have staged is not of these sources
    try:
        backends = chosen_backends(args)
    except BuildError:
        if not failures:
            raise
        backends = []
    if cluster and len(backends) > 1:
        raise UsageError(
            f"--ray runs one back end. Choose among {', '.join(backends)} with --backend."
        )
    subjects, status = [], 0
    for backend in (backend for backend in backends if backend not in unbuilt):
        try:
            subjects += (
                _ray.staged_subjects(cluster, backend, args)
                if cluster
                else subjects_of(backend, args)
            )
        except (BuildError, DeviceError) as error:
            if len(backends) == 1 and not failures:
                raise
            failures.append(_failure_row(backend, backend, error))  # the others go on
            status = max(status, error.exit_status)
    return subjects, failures, status


def _build(args: argparse.Namespace) -> list[Row]:
    """A row for each target that should be built first, and cannot be."""
    outcomes: list[Outcome] = []
    if args.build:
        root = require_checkout()
        prebuilt = chosen_folder(args.prebuilt) or root / "prebuilt"
        outcomes = build_and_say(root, [args.backend] if args.backend else [], args.arch, prebuilt)
    elif not args.no_build and not chosen_folder(args.prebuilt) and (sources := checkout()):
        backends = chosen_backends(args)
        for backend in backends + ["sim"] * bool({"cuda", "hip"} & set(backends)):
            outcomes += rebuild_stale(sources, backend, [] if backend == "sim" else args.arch)
    failed = [outcome for outcome in outcomes if outcome.status == "BUILD_FAIL"]
    return [_failure_row(o.backend, o.target, BuildError(o.detail)) for o in failed]


def _failure_row(backend: str, target: str, error: KernelproofError) -> Row:
    no_device = isinstance(error, DeviceError)
    step, status = ("device", Status.LAUNCH_FAIL) if no_device else ("build", Status.BUILD_FAIL)
    return Row(
        *(step, f"{step}/{target}", status, "fp32", []),
        detail=str(error),
        extra={"target": target},
        backend=backend,
        replay=f"kernelproof {'verify' if no_device else 'build'} --backend {backend}",
    )


def _last_failures(args: argparse.Namespace, subject: Subject) -> list[Row]:
    rows = read_rows(_reports.json_path(args, subject.backend))
    own = [row for row in rows if target_of(row) == subject.name]
    return [row for row in own if row.failed or row.is_unverified]


def _repeat_settings(args: argparse.Namespace, failures: list[Row]) -> None:
    """On other data, or without --strict, a failure might pass with nothing mended."""
    if args.seed is None:
        args.seed = next((row.extra["seed"] for row in failures if "seed" in row.extra), 0)
    args.strict |= any(row.extra.get("strict") for row in failures)
