"""Time the staged kernels beside this machine's limits and the peers that are installed.

Each call is verified before it is timed. Exits with 1 if one of ours is wrong, or if a contender
outruns the CPU's limit; a goal that is missed is shown, and is no failure. On a simulator it gives
counters and no times.
"""

import argparse
from dataclasses import fields
from pathlib import Path

from kernelproof.bench.files import Files
from kernelproof.bench.results import OURS, Report
from kernelproof.bench.session import Measuring, builds_for, measure
from kernelproof.bench.table import duration
from kernelproof.cli import _arguments, interrupted_once
from kernelproof.cli._arguments import record
from kernelproof.files import check_writable
from kernelproof.impls.choice import Choice
from kernelproof.report.text import say, warn
from kernelproof.specs import peers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, path, positive = parser.add_argument, _arguments.path, _arguments.positive
    _arguments.add_target_flags(parser, default="cpu")
    _arguments.add_filter_flags(parser, "a workload's name, such as rms_norm/prefill")
    _arguments.add_list(parser, "--dtype", "default: bf16,fp16")
    _arguments.add_list(parser, "--peers", f"none, or some of {','.join(peers.NAMES)} (default)")
    add("--threads", type=_arguments.naturals, default=(), metavar="1,8", help="default: 1 and all")
    add("--scale", type=positive, metavar="X", help="multiply the large sizes (1; simulated, 0.01)")
    add("--seconds", type=positive, metavar="S", help="for each contender (0.2)")
    add("--against", type=path, metavar="DIR", help="an older staged build to compare with")
    add("--json", type=path, metavar="F", help="default: reports/bench-<backend>.json")
    add("--chart", type=path, metavar="F", help="an SVG (default: beside the JSON)")
    add("--markdown", type=path, metavar="F", help="write the tables, or renew those in this page")
    add("--from", type=path, dest="source", metavar="F", help="show this JSON, and measure nothing")


def run(args: argparse.Namespace) -> int:
    if args.source:
        names = [*(field.name for field in (*fields(Choice), *fields(Measuring))), "json"]
        if unused := [f"--{name}" for name in names if getattr(args, name, None)]:
            warn(f"kernelproof bench: --from ignores {', '.join(unused)}")
        files = Files(args.source, args.chart, args.markdown)
        report = Report.read(args.source)
        files.show(report)
    else:
        measuring = record(Measuring, args)
        builds = builds_for(record(Choice, args), measuring)
        json = args.json or Path(f"reports/bench-{builds[OURS].backend}.json")
        chart = args.chart or (json.with_suffix(".svg") if json.suffix == ".json" else None)
        check_writable(json)
        with interrupted_once(), Files(json, chart, args.markdown).saving() as report:
            for result in measure(builds, measuring, report):
                took = f" {duration(result.ours.seconds)}" if result.ours.seconds else ""
                say(f"{result.name}: {result.ours.status}{took}")
    statuses = {result.ours.status for result in report.results}
    is_right = "GREEN" in statuses and statuses <= {"GREEN", "SKIPPED"}
    return 0 if is_right and not any(result.above_limit for result in report.results) else 1
