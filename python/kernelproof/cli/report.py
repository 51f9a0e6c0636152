"""Join JSON reports and write them in other forms, or compare two.

Joining exits as the whole run would have, and with 1 if a shard is missing. --diff exits with 1 if
a case fails that did not before, or one that was GREEN is now skipped or declined.
"""

import argparse

from kernelproof.cli import _arguments
from kernelproof.errors import UsageError
from kernelproof.report.diff import diff
from kernelproof.report.files import Reports, read_rows
from kernelproof.report.merge import merged
from kernelproof.row import exit_status


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, path = parser.add_argument, _arguments.path
    add("reports", type=path, nargs="*", metavar="REPORT.json")
    add("--diff", type=path, nargs=2, metavar=("A", "B"), help="what changed from A to B")
    _arguments.add_report_flags(parser, "write the joined rows")


def run(args: argparse.Namespace) -> int:
    reports = _arguments.record(Reports, args)
    if args.diff:
        if args.reports or reports != Reports():
            raise UsageError("--diff takes its two reports and nothing else")
        changes = diff(*map(read_rows, args.diff))
        print(changes.text())
        return int(changes.is_worse)
    if not args.reports:
        raise UsageError("name one JSON report or more, such as reports/cpu.json")
    reports.check([], read=args.reports)
    rows = merged([row for path in args.reports for row in read_rows(path)])
    reports.write_and_print(rows, {args.json: rows} if args.json else {})
    return exit_status(rows)
