"""A report as text."""

from kernelproof.bench.results import OLDER, OURS, Report, Result
from kernelproof.report.text import printable, table
from kernelproof.sim.records import SECTOR_BYTES

_COUNTERS = ("launches", "instructions", "bank_conflicts")


def figure(value: float, digits: int, least: float = 0, most: float = 0) -> str:
    """With more digits where a miss would otherwise be rounded to its goal."""
    while value < least <= round(value, digits) or (most and round(value, digits) <= most < value):
        digits += 1
    return f"{value:.{digits}f}"


def duration(seconds: float | None, goal: float = 0) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{figure(seconds * 1e6, 1, most=goal * 1e6)} us"
    return f"{figure(seconds * 1e3, 2, most=goal * 1e3)} ms"


def rate(work_per_second: float, limit: str | None) -> str:
    return f"{work_per_second / 1e9:.1f} {'GFLOP/s' if limit == 'matmul' else 'GB/s'}"


def _times(ratio: float | None, goal: float = 0) -> str:
    return "-" if ratio is None else f"{figure(ratio, 2, goal)}x"


def _timed_line(result: Result, pace: float | None) -> dict[str, str]:
    share, ours, missed = result.of_limit(), result.ours, result.missed()
    line = {
        "threads": str(result.threads or "-"),
        "time": duration(ours.seconds, result.goal.seconds),
        "spread": f"{ours.spread:.0%}",
        "limit": f"{result.limit} {rate(result.limit_rate, result.limit)}"
        if result.limit_rate
        else "-",
        "of limit": "-" if share is None else figure(share, 2, result.goal.of_limit),
        "best peer": result.marked_peer,
        "over it": _times(result.over(result.best_peer), result.goal.over_peers),
    }
    if pace:
        line["pace"] = f"{pace:.2f}"
    if OLDER in result.entries:
        line["over --against"] = _times(result.over(OLDER))
    return line | {"goal missed": ", ".join(missed)}


def _counted_line(result: Result) -> dict[str, str]:
    """Traffic is the bytes of the sectors that the warps touched, over the bytes that must move."""
    line: dict[str, str] = {}
    for name in (name for name in (OURS, OLDER) if name in result.entries):
        counted = result.entries[name].counters
        moved = SECTOR_BYTES * (counted.get("sectors_read", 0) + counted.get("sectors_written", 0))
        figures = {key.replace("_", " "): str(counted.get(key, "-")) for key in _COUNTERS}
        if moved and result.limit != "matmul":
            figures["traffic"] = _times(moved / result.work)
        line |= {key if name == OURS else f"{key} --against": v for key, v in figures.items()}
    return line


def summary(report: Report) -> str:
    machine = report.machine
    lines = [
        {"workload": result.name, "shape": "x".join(map(str, result.shape))}
        | (
            _timed_line(result, report.pace_of(result))
            if report.is_timed
            else _counted_line(result)
        )
        for result in report.results
    ]
    header = list(dict.fromkeys(column for line in lines for column in line))
    cells = [[line.get(column, "-") for column in header] for line in lines]
    title = f"{machine.get('target')} on {machine.get('device')}, {machine.get('ran_on')}"
    title += ". The run stopped early." * report.is_partial
    return "\n".join([printable(title), table(header, cells, left=2), *_remarks(report)])


def _remarks(report: Report) -> list[str]:
    """Once for each contender and op: why it did not run, or how it was wrong."""
    remarks = {}
    for result in report.results:
        for name in result.above_limit:
            remarks[name, result.name] = (
                f"The benchmark is wrong: {name} is faster than this CPU's limit on {result.name}."
            )
        for name, entry in result.entries.items():
            if entry.status == "SKIPPED":
                remarks[name, entry.detail] = f"{name} is SKIPPED: {entry.detail}"
            elif entry.status != "GREEN":
                mark = "" if name in (OURS, OLDER) else "* "
                said = f"{mark}{name} is {entry.status} on {result.name}: {entry.detail}"
                remarks.setdefault((name, result.name.partition("/")[0]), said)
    return [printable(remark) for remark in remarks.values()]
