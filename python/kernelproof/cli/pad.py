"""Pad a checkpoint so that it splits over any number of GPUs.

Plans from config.json and the safetensors headers; with --out, writes the padded checkpoint.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

from kernelproof.cli._arguments import path, record
from kernelproof.cli._signals import interrupted_once
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, real_path, write_whole
from kernelproof.partial import clear_abandoned
from kernelproof.report.text import printable


@dataclass(frozen=True)
class _Request:
    model: Path | None = None
    tp: int | None = None
    out: Path | None = None
    sync: bool | None = None
    allow_own_code: bool = False
    json: Path | None = None
    drafter: Path | None = None
    keep_group_size: bool = False
    intermediate: int | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", type=path, metavar="MODEL_DIR", help="the folder with config.json")
    add("--tp", type=int, metavar="N", help="the number of ranks")
    add("--out", type=path, metavar="DIR", help="write the padded checkpoint to this new folder")
    add(
        "--sync",
        action=argparse.BooleanOptionalAction,
        help="whether --out waits for the disk before it takes its name. It does by default",
    )
    add(
        "--allow-own-code",
        action="store_true",
        help="write --out though config.json names model code of its own in auto_map",
    )
    add("--json", type=path, metavar="F", help="save the plan")
    add(
        "--drafter",
        type=path,
        metavar="DIR",
        help="pad a speculative drafter too, keeping the ratio of KV bytes per token; "
        "it is written to drafter/ in --out",
    )
    add("--keep-group-size", action="store_true", help="keep the query heads per KV head")
    add("--intermediate", type=int, metavar="N", help="the model's MLP width after padding")
    add(
        "--self-check",
        action="store_true",
        help="prove the padding on small random models, on --tp ranks if given, and check the "
        "checkpoints that MODELS, SNAP or DRAFTER name",
    )


def run(args: argparse.Namespace) -> int:
    asked = record(_Request, args)
    if args.self_check:
        if asked != _Request(tp=asked.tp):
            raise UsageError("--self-check takes only --tp: name checkpoints in SNAP and DRAFTER")
        return _self_check(asked.tp)
    if asked.model is None or asked.tp is None:
        raise UsageError("give MODEL_DIR and --tp N, or --self-check")
    if asked.sync is not None and not asked.out:
        flag = "--sync" if asked.sync else "--no-sync"
        raise UsageError(f"{flag} concerns what --out writes: give both")
    _pad(asked.model, asked.tp, asked)
    return 0


def _pad(model: Path, ranks: int, asked: _Request) -> None:
    # Imported here, so that `kernelproof --help` works without numpy, ml_dtypes and rich.
    from kernelproof.pad import advice, destination, display
    from kernelproof.pad.files import dump_json
    from kernelproof.pad.plan import make_job
    from kernelproof.pad.record import job_record

    for output in filter(None, [asked.out, asked.json]):
        destination.check_outside(output, filter(None, [model, asked.drafter]))
    if asked.out:
        destination.check_new(asked.out)
    if asked.json:
        if asked.out and real_path(asked.out).is_relative_to(real_path(asked.json)):
            raise UsageError(f"--json names {asked.json}, which --out would make a folder")
        check_writable(asked.json)

    job = make_job(model, ranks, asked.drafter, asked.keep_group_size, asked.intermediate)
    plan = job_record(job)
    display.print_job(plan)
    if asked.out and job.needs_padding:
        from kernelproof.pad.writer import DRAFTER_FOLDER, write_job

        advice.refuse_unproven(job, asked.allow_own_code)
        for other in clear_abandoned(real_path(asked.out).parent):
            print(printable(f"Left alone, as another run may be writing it: {other}"))
        with interrupted_once():
            left_out = write_job(job, asked.out, display.progress, asked.sync is not False)
        for file, reason in left_out.items():
            print(printable(f"Left out, as {reason}: {file}"))
        print(f"Wrote {asked.out}" + (f" and {asked.out / DRAFTER_FOLDER}" if job.drafter else ""))
    elif asked.out:
        print(f"Nothing was written to {asked.out}: serve {model} as it is.")
    if asked.json:
        if asked.out and destination.is_inside(asked.json, asked.out):
            destination.check_new(asked.json)
        write_whole(asked.json, dump_json(plan))


def _self_check(ranks: int | None) -> int:
    from kernelproof.pad.proof.check import prove_all
    from radiance_tp3pad.preflight import check_named_checkpoints

    failures = check_named_checkpoints(ranks) + prove_all(ranks)
    for failure in failures:
        print(f"FAIL  {failure}")
    print(f"The padding self-check {'FAILED' if failures else 'passed'}.")
    return int(bool(failures))
