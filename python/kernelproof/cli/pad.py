"""Pad a checkpoint so that it splits over any number of GPUs.

Plans from config.json and the safetensors headers; with --out, writes the padded checkpoint.
"""

import argparse

from kernelproof.cli import interrupted_once
from kernelproof.cli._arguments import path
from kernelproof.errors import UsageError
from kernelproof.pad.destination import check_outputs, save_plan
from kernelproof.pad.plan import make_job
from kernelproof.pad.record import job_record
from kernelproof.report.text import say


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
    if args.self_check:
        values = (args.model, args.out, args.sync, args.json, args.drafter, args.intermediate)
        if args.allow_own_code or args.keep_group_size or set(values) != {None}:
            raise UsageError("--self-check takes only --tp: name checkpoints in SNAP and DRAFTER")
        return _self_check(args.tp)
    if args.model is None or args.tp is None:
        raise UsageError("give MODEL_DIR and --tp N, or --self-check")
    if args.sync is not None and not args.out:
        flag = "--sync" if args.sync else "--no-sync"
        raise UsageError(f"{flag} concerns what --out writes: give both")

    # Imported here, as a host that only verifies may lack rich, and planning needs no numpy.
    from kernelproof.cli._pad_display import print_job, progress

    check_outputs(args.out, args.json, filter(None, [args.model, args.drafter]))
    job = make_job(args.model, args.tp, args.drafter, args.keep_group_size, args.intermediate)
    print_job(plan := job_record(job))
    if args.out and job.needs_padding:
        from kernelproof.pad.writer import write_job

        with interrupted_once():
            write_job(job, args.out, progress, args.sync is not False, args.allow_own_code, say)
    elif args.out:
        print(f"Nothing was written to {args.out}: serve {args.model} as it is.")
    if args.json:
        save_plan(plan, args.json, args.out)
    return 0


def _self_check(ranks: int | None) -> int:
    from kernelproof.pad.proof.check import prove_all
    from radiance_tp3pad.preflight import check_named_checkpoints

    failures = check_named_checkpoints(ranks) + prove_all(ranks)
    for failure in failures:
        print(f"FAIL  {failure}")
    print(f"The padding self-check {'FAILED' if failures else 'passed'}.")
    return int(bool(failures))
