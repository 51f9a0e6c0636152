"""JUnit, and `kernelproof report`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelproof.report.files import read_rows, write_rows
from kernelproof.report.junit import junit
from kernelproof.report.terminal import failures, summary
from kernelproof.row import Status
from verifier.tools import row, write


def saved(name, *rows):
    write_rows(Path(name), rows)
    return name


def shard(index, *names, run="r", sha256="a"):
    label = {"index": index, "count": 3, "cases": 4, "run": run}
    rows = [row(f"op/{name}/fp16", shard=label) for name in names]
    for each in rows:
        each.artifact_sha256 = sha256
    return saved(f"{run}{index}{sha256}.json", *rows)


def test_junit_counts_each_status_as_ci_should_see_it():
    rows = [row(f"op/{status}/fp16", status, slack=4.0) for status in Status]
    rows.append(row("op/declined/fp16", Status.REJECTED, "theirs.py", foreign=True))
    root = ElementTree.fromstring(junit(rows))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == [
        "10",
        "4",
        "3",
        "2",
    ]
    assert "kernelproof replay op/DRIFT/fp16" in root.find(".//failure").text
    assert root.find(".//property[@name='slack']").get("value") == "4.0"


def test_junit_fails_a_run_in_which_nothing_was_green():
    assert ElementTree.fromstring(junit([row(status=Status.SKIPPED)])).get("failures") == "1"


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(), min_size=1))
def test_any_text_survives_every_report(tmp_path_factory, text):
    rows = [row(f"{text}/a/fp16", Status.DRIFT, text, text)]
    assert len(ElementTree.fromstring(junit(rows).encode()).findall(".//testcase")) == 1
    assert (failures(rows) + summary(rows)).replace("\n", "").isprintable()
    path = tmp_path_factory.getbasetemp() / "text.json"
    write_rows(path, rows)
    assert json.dumps(read_rows(path)[0].detail) == json.dumps(text)


def test_one_cause_of_many_failures_is_told_once():
    rows = [
        row(f"{op}/{n}/fp16", Status.LAUNCH_FAIL, detail="no module")
        for op in "ab"
        for n in range(9)
    ]
    text = failures(rows)
    assert (text.count("no module"), "8 more of a" in text, "9 more of b" in text) == (
        1,
        True,
        True,
    )


def test_whole_shards_join_and_one_given_twice_counts_once(cli):
    files = shard(1, "a", "b"), shard(2, "c"), shard(3, "d")
    run = cli("report", *files, files[0], "--json", "report.json")
    assert (run.status, len(run.rows)) == (0, 4)


def test_a_missing_shard_fails_every_form_until_it_is_added(cli):
    forms = ("--json", "report.json", "--junit", "r.xml", "--html", "r.html")
    run = cli("report", shard(1, "a", "b"), shard(3, "d"), *forms)
    assert run.status == 1
    for text in (run.out, *(Path(name).read_text() for name in forms[1::2])):
        assert "missing shard 2/3: 1 of 4 cases" in text
    assert cli("report", "report.json", shard(2, "c")).status == 0


def test_shards_of_other_runs_or_builds_do_not_make_a_whole(cli):
    two = shard(1, "a", "b"), shard(2, "c")
    assert "missing shard 3/3" in cli("report", *two, shard(3, "d", run="other")).out
    assert "different builds of op" in cli("report", *two, shard(3, "d", sha256="b")).out


def test_a_later_pass_does_not_hide_a_failure(cli):
    assert (
        cli("report", saved("a.json", row(status=Status.DRIFT)), saved("b.json", row())).status == 1
    )


@pytest.mark.parametrize(
    ("before", "after", "kind", "status"),
    [
        (row(), row(), "1 unchanged", 0),
        (row(), row(status=Status.DRIFT), "1 now fails", 1),
        (row(), row(status=Status.SKIPPED), "1 no longer judged", 1),
        (row(status=Status.DRIFT), row(), "1 now passes", 0),
        (row(status=Status.DRIFT), row(status=Status.FAULT), "1 other status", 0),
        (row(share_of_bound=0.3), row(share_of_bound=0.9), "1 error moved", 0),
        (row(), row("op/b/fp16"), "1 only before, 1 only after", 0),
        (row(slack=1), row(slack=9), "slack: 1 -> 9", 0),
        (row(), row(target="cuda-sm80"), "ran on: hardware -> simulator", 0),
    ],
)
def test_diff(cli, before, after, kind, status):
    run = cli("report", "--diff", saved("a.json", before), saved("b.json", after))
    assert (run.status, kind in run.out) == (status, True), run.out


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("\n]", "", "is not a kernelproof report"),
        ('"schema": 1', '"schema": 2', "newer than this release"),
        ('"GREEN"', '"FINE"', "FINE"),
        ('"margin": 0.0', '"margin": NaN', "not a finite number"),
        ('"extra": {', '"extra": {"heat_map": 3, ', "extra.heat_map"),
        ('"name"', '"label"', "'name' is missing"),
    ],
)
def test_a_damaged_report_is_refused(cli, old, new, said):
    write("bad.json", Path(saved("good.json", row())).read_text().replace(old, new))
    run = cli("report", "bad.json", "--html", "page.html")
    assert (run.status, said in run.err, Path("page.html").exists()) == (2, True, False), run.err


def test_no_report_is_written_over_another_and_an_empty_one_passes_nothing(cli):
    before = Path(saved("a.json", row())).read_text()
    assert cli("report", "a.json", "--html", "./a.json").status == 2
    assert cli("report", "a.json", "--html", "x", "--junit", "x").status == 2
    assert Path("a.json").read_text() == before
    assert cli("report", write("empty.json", "[]"), "--html", "x", "--junit", "y").status == 1
