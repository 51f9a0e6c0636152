"""Show a plan, and the writer's progress, in the terminal."""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from kernelproof.pad.geometry import COUNTS, WIDTHS
from kernelproof.pad.record import Record
from kernelproof.report.text import say, table


def print_job(record: Record) -> None:
    _print_plan(record["model"], record["tp"])
    if record["drafter"]:
        print()
        _print_plan(record["drafter"], record["tp"])
    sys.stdout.flush()  # in a log, the plan comes before the progress


def _print_plan(plan: Record, ranks: int) -> None:
    on_ranks = f"{ranks} rank{'s' * (ranks > 1)}"
    say(f"{_title(plan)}, {on_ranks}")
    if not plan["tensors"]:
        print(
            f"It already divides over {on_ranks}"
            + ("." if plan["declared"] else ", and needs no padding.")
        )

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
        kv = plan["kv_bytes_per_token"]
        print(
            f"KV cache per token: {decimal(kv['per_rank'])} on each rank, "
            f"against {decimal(kv['before'])} unsplit"
        )
    print()
    if plan["declared"]:
        changes = (f"{key}: {json.dumps(value)}" for key, value in plan["declared"].items())
        say(f"So that it loads, config.json will say {', '.join(changes)}.")
    for name, verdict in plan["engines"].items():
        say(f"{name} {verdict['version']}: {_verdict(verdict)}.")
    for warning in plan["warnings"]:
        say(f"Warning: {warning}")


def _title(plan: Record) -> str:
    return f"{plan['path']}: {plan['family']}, {' + '.join(plan['formats'])}"


def _verdict(verdict: Record) -> str:
    if verdict["loads"]:
        return " ".join(["will load", *(f"with {flag}" for flag in verdict["flags"])])
    causes = (
        each["cause"] + (f" (pad with {each['option']})" if each["option"] else "")
        for each in verdict["obstacles"]
    )
    return f"will not load, as {'; '.join(causes)}"


def print_choices(record: Record) -> None:
    jobs = [choice for choice in record["choices"] if "model" in choice]
    if jobs:
        first = jobs[0]["model"]
        widths = [key for key in first["before"] if key in WIDTHS]
        kv = decimal(first["kv_bytes_per_token"]["before"])
        say(f"{_title(first)}, {decimal(first['source_bytes'])}, {kv} of KV cache per token")
        header = ["ranks", "heads", *(COUNTS[key][0] for key in widths), "added weights"]
        header += ["KV per rank", "added KV", *first["engines"]]
        rows = [_choice_row(choice, widths) for choice in record["choices"]]
        stock = [1, *_sizes(first["before"], widths)]
        print(
            "",
            table(header, ([*r, *[""] * (len(header) - len(r))] for r in [stock, *rows])),
            sep="\n",
        )
        print("\n--tp N gives a plan in full, with the reason for each no.")
    else:
        say(f"{record['path']}: {record['choices'][0]['refused']}")


def _sizes(counts: Record, widths: list[str]) -> list[object]:
    heads = f"{counts['num_attention_heads']}/{counts['num_key_value_heads']}"
    return [heads, *(counts[key] for key in widths)]


def _choice_row(choice: Record, widths: list[str]) -> list[object]:
    if "refused" in choice:
        return [choice["tp"], "no plan"]
    plans = [plan for plan in (choice["model"], choice["drafter"]) if plan]
    added, source = (sum(plan[key] for plan in plans) for key in ("added_bytes", "source_bytes"))
    kv, unsplit = (
        sum(p["kv_bytes_per_token"][key] for p in plans) for key in ("per_rank", "before")
    )
    added_kv = kv * choice["tp"] - unsplit
    return [
        choice["tp"],
        *_sizes(plans[0]["after"], widths),
        f"{decimal(added)} ({added / source:.1%})" if added else "none",
        decimal(kv),
        f"{added_kv / unsplit:.0%}" if added_kv else "none",
        *(
            _short_verdict([plan["engines"][name] for plan in plans])
            for name in plans[0]["engines"]
        ),
    ]


def _short_verdict(verdicts: list[Record]) -> str:
    options = [each["option"] for verdict in verdicts for each in verdict["obstacles"]]
    if not all(options):
        return "no"
    return " ".join(options) or ("with a flag" if any(v["flags"] for v in verdicts) else "yes")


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
