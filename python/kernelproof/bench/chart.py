"""A report's large workloads as an SVG: the share of the limit, and the lead over the best peer."""

import math
from html import escape

from kernelproof.bench.results import Report, Result
from kernelproof.report.text import printable

_WIDTH, _TOP, _ROW = 980, 96, 26
_SHARE_X, _SHARE_WIDTH = 300, 290
_LEAD_X, _LEAD_WIDTH = 660, 180
_OURS, _PEER, _INK, _GRID = "#1f6feb", "#b6bec8", "#1f2328", "#d8dee4"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(printable(text))}</text>'


def _bar(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.0f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _rule(x: float, label: str, rows: int, is_strong: bool) -> list[str]:
    line = _bar(x, _TOP - 4, 1, rows * _ROW + 4, _INK if is_strong else _GRID)
    return [line, _text(x, _TOP - 9, label, 'text-anchor="middle" font-size="11"')]


def _shares(results: list[Result]) -> list[str]:
    shares = [(r.of_limit(), r.of_limit(r.best_peer) if r.best_peer else None) for r in results]
    most = max(1.0, *(share or 0 for pair in shares for share in pair))
    unit, parts = _SHARE_WIDTH / most, []
    for tick in (0, 0.5, 1, 1.5, 2):
        if tick <= most:
            parts += _rule(_SHARE_X + tick * unit, f"{tick:g}", len(results), tick == 1)
    for row, (result, (ours, theirs)) in enumerate(zip(results, shares, strict=True)):
        y = _TOP + row * _ROW
        if ours:
            parts.append(_bar(_SHARE_X, y + 2, ours * unit, 12, _OURS))
            said = f"{ours:.2f}" + ("" if result.limit == "copy" else f" of {result.limit}")
            parts.append(_text(_SHARE_X + ours * unit + 5, y + 12, said, 'class="over"'))
        if theirs:
            parts.append(_bar(_SHARE_X, y + 15, theirs * unit, 6, _PEER))
    return parts


def _leads(results: list[Result]) -> list[str]:
    """On a logarithmic scale, from 1 to either side."""
    leads = [result.over(result.best_peer) for result in results]
    powers = [math.log2(lead) for lead in leads if lead]
    least, most = math.floor(min([0, *powers])), math.ceil(max([1, *powers]))
    unit, parts = _LEAD_WIDTH / (most - least), []
    origin = _LEAD_X - least * unit
    for tick in range(least, most + 1, math.ceil((most - least) / 6)):
        parts += _rule(origin + tick * unit, f"{2.0**tick:g}×", len(results), tick == 0)
    for row, (result, lead) in enumerate(zip(results, leads, strict=True)):
        if lead:
            y, length = _TOP + row * _ROW, math.log2(lead) * unit
            parts.append(_bar(origin + min(length, 0), y + 2, abs(length), 12, _OURS))
            said = f"{lead:.1f}× {result.marked_peer}"
            parts.append(_text(origin + max(length, 0) + 5, y + 12, said, 'class="over"'))
    return parts


def draw(report: Report) -> str | None:
    """Of the first dtype and the most threads. None if no large workload has a ratio."""
    results = [r for r in report.results if r.cold and (r.of_limit() or r.over(r.best_peer))]
    if not results:
        return None
    dtype = next((r.dtype for r in results if not r.dtype.startswith("int")), results[0].dtype)
    threads = max(result.threads for result in results)
    results = [r for r in results if r.dtype in (dtype, "int32") and r.threads == threads]
    if not results:
        return None

    title = f"kernelproof on {report.machine.get('device')}: {dtype}"
    title += f", {threads} thread{'s' * (threads > 1)}" if threads else ""
    height, bold = _TOP + len(results) * _ROW + 34, 'font-weight="600"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="12" fill="{_INK}">',
        f"<title>{escape(printable(title))}</title>",
        "<style>.over { stroke: white; stroke-width: 4; paint-order: stroke }</style>",
        _bar(0, 0, _WIDTH, height, "white"),
        _text(20, 30, title, f'font-size="16" {bold}'),
        _text(_SHARE_X, 64, "Share of the limit (copy, unless named)", bold),
        _text(_LEAD_X, 64, "Speed over the fastest peer", bold),
        *(
            _text(_SHARE_X - 12, _TOP + row * _ROW + 13, result.label, 'text-anchor="end"')
            for row, result in enumerate(results)
        ),
        *_shares(results),
        *_leads(results),
        _bar(_SHARE_X, height - 24, 12, 12, _OURS),
        _text(_SHARE_X + 18, height - 14, "kernelproof"),
        _bar(_SHARE_X + 110, height - 21, 12, 6, _PEER),
        _text(_SHARE_X + 128, height - 14, "fastest peer"),
        _text(_LEAD_X, height - 14, "* its values fail verification"),
    ]
    return "\n".join([*parts, "</svg>\n"])
