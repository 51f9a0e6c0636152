"""A report as Markdown tables, which can be renewed inside a page that has other text."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from kernelproof.bench.results import Report, Result
from kernelproof.bench.table import duration, figure, rate
from kernelproof.errors import UsageError
from kernelproof.report.text import printable

BEGIN, END = "<!-- kernelproof bench: begin -->\n", "<!-- kernelproof bench: end -->\n"
_MAX_BYTES = 16 << 20


def page_around(path: Path) -> tuple[str, str]:
    """What stays before and after the tables."""
    if not path.is_file():
        return BEGIN, END
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over 16 MiB")
        page = path.read_bytes().decode()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path}: {error}") from error
    found = re.search(rf"{BEGIN.strip()}\r?\n(.*?){END.strip()}", page, re.DOTALL)
    if found:
        return page[: found.start(1)], page[found.end(1) :]
    if page.strip():
        raise UsageError(f"{path} has no lines {BEGIN.strip()} and {END.strip()} to write between")
    return BEGIN, END


def _plain(text: object) -> str:
    return re.sub(r"([\\`*|<>\[\]&~]|\b_|_\b)", r"\\\1", printable(str(text)))


def _cell(result: Result, pace: float | None) -> str:
    share, lead = result.of_limit(), result.over(result.best_peer)
    took = duration(result.ours.seconds, result.goal.seconds)
    figures = [figure(share, 2, result.goal.of_limit) if share else "" if result.cold else took]
    figures.append(f"{figure(lead, 1 + (lead < 3), result.goal.over_peers)}×" if lead else "")
    text = ", ".join(filter(None, figures)) or took
    if result.ours.status != "GREEN":
        return _plain(result.ours.status)
    if not result.missed():
        return text
    return f"**{text}**" + (f" at pace {pace:.2f}" if pace else "")


def _goal(result: Result) -> str:
    goal = result.goal
    parts = (
        goal.of_limit and f"{goal.of_limit:g} of {_plain(result.limit)}",
        goal.seconds and f"{goal.seconds * 1e6:g} us",
        goal.over_peers and f"{goal.over_peers:g}×",
    )
    return ", ".join(str(part) for part in parts if part)


def _column(dtype: str, threads: int, with_threads: bool) -> str:
    return _plain(dtype) + f", {threads} thread{'s' * (threads > 1)}" * with_threads


def _table(report: Report, results: Sequence[Result]) -> list[str]:
    dtypes = list(dict.fromkeys(r.dtype for r in results if r.dtype != "int32")) or ["int32"]
    thread_counts = sorted({result.threads for result in results})
    columns = [(dtype, threads) for dtype in dtypes for threads in thread_counts]
    names = [_column(*column, len(thread_counts) > 1) for column in columns]
    lines = [["Workload", "Shape", "Goal", *names, "Fastest peer"], ["---"] * (len(names) + 4)]
    for label in dict.fromkeys(result.label for result in results):
        own = [result for result in results if result.label == label]
        cells = {
            (r.dtype.replace("int32", dtypes[0]), r.threads): _cell(r, report.pace_of(r))
            for r in own
        }
        peers = ", ".join(sorted({result.marked_peer for result in own}))
        start = [_plain(label), "×".join(map(str, own[0].shape)), _goal(own[0])]
        lines.append([*start, *(cells.get(column, "") for column in columns), _plain(peers)])
    return ["| " + " | ".join(line) + " |" for line in lines]


def _machine(report: Report) -> str:
    machine, rates = report.machine, dict[tuple[str, int], list[float]]()
    for result in report.results:
        if result.limit and result.limit_rate:
            rates.setdefault((result.limit, result.threads), []).append(result.limit_rate)
    limits = [
        f"{limit} {rate(statistics.median(each), limit)}" + f" on {threads}" * bool(threads)
        for (limit, threads), each in sorted(rates.items())
    ]
    versions = machine.get("versions")
    software = [f"{n} {v}" for n, v in versions.items()] if isinstance(versions, dict) else []
    spreads = [result.ours.spread for result in report.results]
    return _plain(
        f"{machine.get('device')}; {', '.join([str(machine.get('compiler')), *software])}. "
        + f"Median limits, by threads: {', '.join(limits)}. " * bool(limits)
        + f"The median spread of our times is {statistics.median(spreads or [0]):.0%}."
    )


def tables(report: Report) -> str:
    lines = [_machine(report)]
    for is_cold, about in (
        (True, "From memory: the share of the limit, and the speed over the fastest peer."),
        (False, "From the cache: the time of a call, and the speed over the fastest peer."),
    ):
        if results := [result for result in report.results if result.cold == is_cold]:
            lines += ["", about, "", *_table(report, results)]
    return "\n".join([*lines, "", "Bold misses its goal. A peer with \\* fails verification.", ""])
