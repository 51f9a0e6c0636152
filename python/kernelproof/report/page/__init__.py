"""The HTML report: one page that needs no other file. It is built as a tree, so text stays text."""

import base64
import struct
import zlib
from collections.abc import Sequence
from importlib import resources
from xml.etree.ElementTree import Element, SubElement, tostring

from kernelproof.report import rows as about
from kernelproof.report.rows import as_share, grouped, share_of, target_of
from kernelproof.report.text import printable
from kernelproof.row import SCHEMA, Row, Status, exit_status

_LEGEND = (
    "the last axis runs across and the others down. Blue is within the bound, and orange to dark "
    "red ever further beyond it."
)
_PALETTE = bytes.fromhex("eef4fb d8e6f5 c0d7ee a6c6e6 fdb863 f98e3b ea5a24 c92a1d 96111a 5c0812")
_INDICES = bytes.maketrans(b"0123456789", bytes(range(10)))


def _add(parent: Element, tag: str, text: str = "", css: str = "", **attributes: str) -> Element:
    named = {name.replace("_", "-"): printable(value) for name, value in attributes.items()}
    element = SubElement(parent, tag, {**({"class": css} if css else {}), **named})
    element.text = printable(text)
    return element


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("utf-8")


def _mood(rows: Sequence[Row]) -> str:
    if any(row.failed for row in rows):
        return "failed"
    return "passed" if any(row.status is Status.GREEN for row in rows) else "unjudged"


def html(rows: Sequence[Row]) -> str:
    page = Element("html", lang="en")
    head, body = _add(page, "head"), _add(page, "body")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "meta", name="generator", content=f"kernelproof, schema {SCHEMA}")
    _add(head, "link", rel="icon", href="data:,")
    _add(head, "title", f"kernelproof: {about.verdict(rows)}")
    SubElement(head, "style").text = _asset("page.css")

    _add(body, "h1", "kernelproof")
    mood = "failed" if exit_status(rows) else "passed"
    _add(body, "p", about.verdict(rows), mood, id="verdict")
    _add_grid(_add(body, "div", css="wide"), rows)
    if differences := about.versus(rows):
        table = _add(_add(body, "div", css="wide"), "table", id="versus")
        for number, line in enumerate(differences):
            cells = _add(table, "tr")
            for text in line:
                _add(cells, "td" if number else "th", text)
    remarks = _add(body, "ul", id="remarks")
    for remark in about.remarks(rows):
        _add(remarks, "li", remark)

    _add(body, "h2", "Cases")
    _add_filters(_add(body, "div", id="filters"), rows)
    cases = _add(body, "div", id="cases")
    for row in sorted(rows, key=lambda row: (not row.failed, "smallest" not in row.extra)):
        _add_case(cases, row)
    _add(body, "button", "Show more", id="more", hidden="")
    SubElement(body, "script").text = _asset("page.js")
    return f"<!doctype html>\n{tostring(page, 'unicode', method='html')}\n"


def _add_grid(parent: Element, rows: Sequence[Row]) -> None:
    table, targets = _add(parent, "table", id="grid"), grouped(rows, target_of)
    _add(table, "caption", "Each bar is the worst error over its bound, which lies at the mark.")
    headings = _add(table, "tr")
    _add(headings, "th", "op")
    for target, own in targets.items():
        heading = _add(headings, "th", target, scope="col")
        places = _add(heading, "div")
        for ran_on in sorted({row.ran_on for row in own}):
            _add(places, "span", ran_on, "ran-on")
        _add(heading, "small", ", ".join(sorted({row.device for row in own} - {""})))
    for op, of_op in grouped(rows, lambda row: row.family).items():
        line, cells = _add(table, "tr"), grouped(of_op, target_of)
        _add(line, "th", op, scope="row")
        for target in targets:
            cell = _add(line, "td")
            if own := cells.get(target, []):
                button = _add(cell, "button", css=_mood(own), data_op=op, data_target=target)
                _add(button, "span", about.tally(own), "tally")
                _add_share(button, max(map(share_of, own)))


def _add_share(parent: Element, share: float) -> None:
    holder = _add(parent, "span", as_share(share) if share else "", "share")
    if share:  # the bound is at two thirds of the bar
        _add(holder, "i", css="over" * (share > 1), style=f"--fill:{min(share / 1.5, 1):.0%}")


def _add_filters(parent: Element, rows: Sequence[Row]) -> None:
    for name, values in {
        "status": ["failed", *(str(s) for s in Status if any(row.status is s for row in rows))],
        "op": list(grouped(rows, lambda row: row.family)),
        "target": list(grouped(rows, target_of)),
        "dtype": sorted({row.dtype for row in rows}),
    }.items():
        choice = _add(_add(parent, "label", name), "select", id=name)
        _add(choice, "option", "all", value="")
        for value in values:
            _add(choice, "option", value, value=value)
    _add(_add(parent, "label", "search"), "input", id="search", type="search")
    _add(parent, "output", id="count")


def _add_case(parent: Element, row: Row) -> None:
    keys = {
        "status": str(row.status),
        "op": row.family,
        "target": target_of(row),
        "dtype": row.dtype,
    }
    case = _add(parent, "details", css=_mood([row]), **{f"data_{k}": v for k, v in keys.items()})
    line = _add(case, "summary")
    _add(line, "b", str(row.status))
    for text in (row.name, str(row.shape or ""), target_of(row)):
        _add(line, "span", text)
    _add_share(line, share_of(row))
    if row.detail:
        _add(case, "p", row.detail)
    if (heat_map := row.extra.get("heat_map")) and heat_map["rows"]:
        figure, what = _add(case, "figure"), f"{heat_map['output']} {heat_map['shape']}"
        _add(
            figure, "img", src=_as_image(heat_map["rows"]), alt=f"Heat map of the errors in {what}"
        )
        _add(figure, "figcaption", f"{what}: {_LEGEND}")
    facts = [f"largest error {row.max_abs_diff:.3g}; margin {row.margin:.3g}"] * bool(share_of(row))
    _add(case, "small", "; ".join([*facts, f"ran on: {row.ran_on}", *row.extra.get("tags", ())]))
    if row.replay:
        _add(case, "code", row.replay)
    if smallest := row.extra.get("smallest"):
        _add(case, "p", about.still_fails(smallest))
        _add(case, "code", smallest["replay"])


def _as_image(rows: Sequence[str]) -> str:
    """A heat map as a PNG in its own address, with a pixel for each digit."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE" + _PALETTE,
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.encode().translate(_INDICES) for row in rows)),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    png = b"\x89PNG\r\n\x1a\n" + b"".join(framed)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
