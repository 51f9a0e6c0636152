"""Pad a checkpoint so that it splits over any number of GPUs.

Plans from config.json and the safetensors headers; with --out, writes the padded checkpoint.
Without --tp, compares 2 to 16 ranks.
"""

import argparse
import gc
from collections.abc import Iterator
from contextlib import contextmanager

from kernelproof.cli import interrupted_once
from kernelproof.cli._arguments import path, record
from kernelproof.errors import UsageError
from kernelproof.pad import hub
from kernelproof.pad.destination import check_outputs, save_plan
from kernelproof.pad.plan import Options, make_job, read_sources
from kernelproof.pad.record import choices_record, job_record
from kernelproof.report.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        nargs="?",
        type=path,
        metavar="MODEL_DIR",
        help="the folder with config.json, or for planning a Hub name, OWNER/NAME[@REVISION]",
    )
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
        "--pad-vocab",
        action="store_true",
        help="add tokens with the mean logit, where vLLM cannot split the vocabulary",
    )
    add(
        "--text-only",
        action="store_true",
        help="leave out Gemma-3's vision tower, which engines split and padding cannot widen",
    )
    add(
        "--self-check",
        action="store_true",
        help="prove the padding on small random models, on --tp ranks if given, and check the "
        "checkpoints that MODELS, SNAP or DRAFTER name",
    )


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A plan is up to a million small objects without cycles, which each collection would walk."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def run(args: argparse.Namespace) -> int:
    options = record(Options, args)
    if args.self_check:
        values = (args.model, args.out, args.sync, args.json, args.drafter)
        if args.allow_own_code or options != Options() or set(values) != {None}:
            raise UsageError("--self-check takes only --tp: name checkpoints in SNAP and DRAFTER")
        return _self_check(args.tp)
    if args.model is None:
        raise UsageError("give MODEL_DIR, or --self-check")
    if args.tp is None and (args.out or args.intermediate is not None):
        raise UsageError(f"{'--out' if args.out else '--intermediate'} needs --tp N")
    if args.sync is not None and not args.out:
        flag = "--sync" if args.sync else "--no-sync"
        raise UsageError(f"{flag} concerns what --out writes: give both")
    with _rare_collections():
        return _pad(args, options)


def _pad(args: argparse.Namespace, options: Options) -> int:
    # Imported here, as a host that only verifies may lack rich, and planning needs no numpy.
    from kernelproof.cli._pad_display import print_choices, print_job, progress

    sources = [place for place in (args.model, args.drafter) if place]
    if args.out and (remote := next(filter(hub.is_name, sources), None)):
        raise UsageError(
            f"{remote} is not a folder, and a Hub name serves only for planning. "
            "For --out, fetch the weights with `hf download`, and give their folder"
        )
    check_outputs(args.out, args.json, sources)
    if args.tp is None:
        choices = choices_record(*read_sources(args.model, args.drafter, options), options)
        print_choices(choices)
        if args.json:
            save_plan(choices, args.json, None)
        return 0

    job = make_job(args.model, args.tp, args.drafter, options)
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
