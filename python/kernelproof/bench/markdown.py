"""A report as Markdown tables, which can be renewed inside a page that has other text."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from kernelproof.bench.results import Report, Result
from kernelproof.bench.table import duration, figure, rate
from kernelproof.errors import UsageError
from kernelproof.report.rows import grouped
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


def _span(values: Iterable[float | None], shown: Callable[[float], str]) -> str:
    """From the least to the greatest. A unit that both have is said once."""
    known = sorted(filter(None, values))
    if not known:
        return ""
    least, greatest = shown(known[0]), shown(known[-1])
    unit = " " + greatest.partition(" ")[2]
    return greatest if least == greatest else f"{least.removesuffix(unit)}–{greatest}"


def _cells(report: Report, own: Sequence[Result]) -> list[str]:
    """One workload's figures, over its dtypes and thread counts."""
    if failures := {result.ours.status for result in own} - {"GREEN"}:
        return [_plain(", ".join(sorted(failures))), ""]
    goal = own[0].goal
    took = _span((r.ours.seconds for r in own), lambda it: duration(it, goal.seconds))
    share = _span((r.of_limit() for r in own), lambda it: figure(it, 2, goal.of_limit))
    leads = (r.over(r.best_peer) for r in own)
    lead = _span(leads, lambda it: figure(it, 1 + (it < 3), goal.over_peers))
    cells = [share or took, lead and f"{lead}×"]
    if misses := [result for result in own if result.missed()]:
        pace = _span(map(report.pace_of, misses), "{:.2f}".format)
        cells = [cell and f"**{cell}**" for cell in cells]
        cells[0] += f" (pace {pace})" * bool(pace)
    return cells


def _goal(result: Result) -> str:
    goal = result.goal
    parts = (
        goal.of_limit and f"{goal.of_limit:g} of {_plain(result.limit)}",
        goal.seconds and f"{goal.seconds * 1e6:g} us",
        goal.over_peers and f"{goal.over_peers:g}×",
    )
    return ", ".join(str(part) for part in parts if part)


def _table(report: Report, results: Sequence[Result], figures: str) -> list[str]:
    lines = [f"| Workload | Shape | Goal | {figures} | Speed-up | Over |", "|---" * 6 + "|"]
    for label, own in grouped(results, lambda result: result.label).items():
        peers = ", ".join(sorted({result.marked_peer for result in own}))
        shape = "×".join(map(str, own[0].shape))
        cells = [_plain(label), shape, _goal(own[0]), *_cells(report, own), _plain(peers)]
        lines.append("| " + " | ".join(cells) + " |")
    return lines


def _machine(report: Report) -> str:
    machine, rates = report.machine, dict[tuple[str, int], list[float]]()
    for result in report.results:
        if result.limit and result.limit_rate:
            limit = f"{result.dtype} " * (result.limit == "matmul") + result.limit
            rates.setdefault((limit, result.threads), []).append(result.limit_rate)
    limits = [
        f"{limit} {rate(statistics.median(each), limit.split()[-1])}"
        + f" on {threads}" * bool(threads)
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
    for is_cold, figures in (
        (True, "From memory: share of the limit, or time"),
        (False, "From the cache"),
    ):
        if results := [result for result in report.results if result.cold == is_cold]:
            lines += ["", *_table(report, results, figures)]
    dtypes = _plain(", ".join(dict.fromkeys(result.dtype for result in report.results)))
    misses = sum(bool(result.missed()) for result in report.results)
    legend = (
        f"Ranges span the thread counts and dtypes ({dtypes}). Bold marks a missed goal, in "
        f"{misses} of {len(report.results)} cases. A peer with \\* fails verification."
    )
    return "\n".join([*lines, "", legend, ""])
