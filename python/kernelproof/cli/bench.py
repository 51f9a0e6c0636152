"""Time the staged kernels beside this machine's limits and the peers that are installed.

Each call is verified before it is timed. Exits with 1 if one of ours is wrong; a goal that is
missed is shown, and is no failure. On a simulator it gives counters and no times.
"""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from kernelproof.bench.chart import draw
from kernelproof.bench.markdown import page_around, tables
from kernelproof.bench.results import OURS, Report, Result
from kernelproof.bench.session import Builds, Measuring, builds_for, measure
from kernelproof.bench.table import duration, summary
from kernelproof.cli import _arguments
from kernelproof.cli._arguments import record
from kernelproof.cli._signals import interrupted_once
from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.impls.choice import Choice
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
            print(f"kernelproof bench: --from ignores {', '.join(unused)}", file=sys.stderr)
        _check_paths(args.source, args.chart, args.markdown)
        report = Report.read(args.source)
        _show(report, args.chart, args.markdown)
    else:
        measuring = record(Measuring, args)
        builds = builds_for(record(Choice, args), measuring)
        json = args.json or Path(f"reports/bench-{builds[OURS].backend}.json")
        chart = args.chart or (json.with_suffix(".svg") if json.suffix == ".json" else None)
        report = _measure(builds, measuring, json, chart, args.markdown)
    statuses = {result.ours.status for result in report.results}
    return 0 if "GREEN" in statuses and statuses <= {"GREEN", "SKIPPED"} else 1


def _measure(
    builds: Builds, measuring: Measuring, json_path: Path, chart: Path | None, markdown: Path | None
) -> Report:
    report = Report({}, [])
    check_writable(json_path)
    _check_paths(json_path, chart, markdown)
    with interrupted_once():
        try:
            for answer in measure(builds, measuring):
                if isinstance(answer, Result):
                    report.results.append(answer)
                    took = f" {duration(answer.ours.seconds)}" if answer.ours.seconds else ""
                    print(f"{answer.name}: {answer.ours.status}{took}", flush=True)
                else:
                    report.machine = answer
        except BaseException:
            # What was measured is kept, but never in the place of a whole report.
            report.is_partial = True
            if json_path.is_file():
                json_path = json_path.with_suffix(f".partial{json_path.suffix}")
            _save(report, json_path, None, None)
            raise
        _save(report, json_path, chart, markdown)
    return report


def _save(report: Report, json_path: Path, chart: Path | None, markdown: Path | None) -> None:
    if report.results:
        try:
            report.write(json_path)
        finally:
            print()
            _show(report, chart, markdown)
        print(f"Wrote {json_path}")


def _check_paths(json_path: Path, chart: Path | None, markdown: Path | None) -> None:
    outputs = [path for path in (chart, markdown) if path]
    if len({path.resolve() for path in (json_path, *outputs)}) <= len(outputs):
        raise UsageError("the JSON, --chart and --markdown each need a file of their own")
    for path in outputs:
        check_writable(path)
    if markdown:
        page_around(markdown)


def _show(report: Report, chart: Path | None, markdown: Path | None) -> None:
    print(summary(report))
    if chart and (drawing := draw(report)):
        write_whole(chart, drawing)
        print(f"Wrote {chart}")
    elif chart and report.is_timed:
        print("No chart: it shows the large workloads that ran beside a limit or a peer.")
    if markdown and report.is_timed:
        before, after = page_around(markdown)
        newline = "\r\n" if before.endswith("\r\n") else "\n"
        write_whole(markdown, before + tables(report).replace("\n", newline) + after)
        print(f"Wrote {markdown}")
    if not report.is_timed:
        print("A simulator gives counts and no times, so there is no chart and no Markdown.")
