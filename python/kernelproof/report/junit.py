"""The JUnit report: a test suite for each target, and a test for each case."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kernelproof.report.rows import grouped, notes_on, remarks, target_of
from kernelproof.report.text import printable
from kernelproof.row import SCHEMA, WRONG_ANSWERS, Row, Status, exit_status

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def _add(parent: Element, tag: str, *lines: str, **attributes: object) -> Element:
    """XML cannot hold most control characters, even escaped, so they are spelled out."""
    element = SubElement(parent, tag, {k: printable(str(v)) for k, v in attributes.items()})
    element.text = "\n".join(map(printable, lines))
    return element


def junit(rows: Sequence[Row]) -> str:
    root = Element("testsuites", name="kernelproof")
    for target, own in grouped(rows, target_of).items():
        _add_suite(root, target, own)
    if exit_status(rows) and not any(row.failed or row.is_unverified for row in rows):
        # CI would show a run of nothing but skips as a pass.
        test = _add(
            _add(root, "testsuite", name="run"), "testcase", classname="run", name="verdict"
        )
        _add(test, "failure", message="nothing was GREEN")
    for group in (root, *root):
        for name, tag in _COUNTS.items():
            group.set(name, str(len(list(group.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, "unicode")}\n'


def _add_suite(root: Element, target: str, rows: Sequence[Row]) -> None:
    suite = _add(root, "testsuite", name=target)
    properties = _add(suite, "properties")
    facts: dict[str, set[object]] = {
        "schema": {SCHEMA},
        "ran_on": {row.ran_on for row in rows},
        "device": {row.device for row in rows},
        "seed": {row.extra.get("seed", "") for row in rows},
        "slack": {row.extra.get("slack", 1.0) for row in rows},
    }
    for name, values in facts.items():
        _add(
            properties, "property", name=name, value=", ".join(sorted(set(map(str, values)) - {""}))
        )
    for row in rows:
        test = _add(suite, "testcase", classname=f"{target}.{row.family}", name=row.name)
        if row.failed:
            tag = "failure" if row.status in (*WRONG_ANSWERS, Status.REJECTED) else "error"
            _add(test, tag, *notes_on(row), type=row.status, message=row.detail)
        elif row.is_unverified:
            _add(
                test, "failure", row.replay, type=row.status, message=f"not verified: {row.detail}"
            )
        elif row.status is not Status.GREEN:
            _add(test, "skipped", message=f"{row.status}: {row.detail}")
    _add(suite, "system-out", *remarks(rows))
