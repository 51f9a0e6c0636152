"""Show a plan, and the writer's progress, in the terminal."""

import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from kernelproof.pad.geometry import COUNTS
from kernelproof.pad.record import Record
from kernelproof.report.text import table


def print_job(record: Record) -> None:
    _print_plan(record["model"], record["tp"])
    if record["drafter"]:
        print()
        _print_plan(record["drafter"], record["tp"])
    sys.stdout.flush()  # in a log, the plan comes before the progress


def _print_plan(plan: Record, ranks: int) -> None:
    on_ranks = f"{ranks} rank{'s' * (ranks > 1)}"
    print(f"{plan['path']}: {plan['family']}, {' + '.join(plan['formats'])}, {on_ranks}")
    if not plan["tensors"]:
        print(f"It already divides over {on_ranks}, and needs no padding.")

    after, per_rank = plan["after"], plan["per_rank"]
    counts = ([COUNTS[key][0], n, after[key], per_rank[key]] for key, n in plan["before"].items())
    print("", table(["", "before", "after", "per rank"], counts), sep="\n")
    if plan["tensors"]:
        by_rank = table(["real, on rank", *(COUNTS[key][0] for key in after)], _rank_rows(plan))
        keys = ("count", "dtype", "before", "after")
        rows = ([t["name"], *map(t.get, keys), decimal(t["added_bytes"])] for t in plan["tensors"])
        print("", by_rank, "", table(["tensor", *keys, "added"], rows), sep="\n")
        added, source = plan["added_bytes"], plan["source_bytes"]
        print(f"\nAdded: {decimal(added)} to {decimal(source)} ({added / source:.1%})")
    for warning in plan["warnings"]:
        print(f"Warning: {warning}")


def _rank_rows(plan: Record) -> Iterator[list[object]]:
    """One row for each run of ranks that hold as much as each other."""
    by_rank = zip(*plan["real_per_rank"].values(), strict=True)
    first = 0
    for counts, run in itertools.groupby(by_rank):
        last = first + len(list(run)) - 1
        cells = map("{} of {}".format, counts, plan["per_rank"].values())
        yield [first if first == last else f"{first}-{last}", *cells]
        first = last + 1


@contextmanager
def progress(total: int) -> Iterator[Callable[[int], None]]:
    """Count bytes written: a bar in a terminal, a line for each tenth in a log."""
    if sys.stderr.isatty():
        columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("Writing", total=total)
            yield lambda count: bar.advance(task, count)
        return

    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if done * 10 // total > (done - count) * 10 // total:
            print(f"Writing: {done * 100 // total}% of {decimal(total)}", file=sys.stderr)

    yield advance
