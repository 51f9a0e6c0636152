"""The JSON, and the tables and chart that are made from it."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from kernelproof.bench.markdown import BEGIN, END
from kernelproof.bench.results import Entry, Report, Result
from kernelproof.cli import main
from kernelproof.specs.workload import Goal

DOCS = Path(__file__).parents[2] / "docs"


def report(device="a CPU", status="GREEN"):
    entries = {
        "kernelproof": Entry(status).timed([0.002, 0.001, 0.003, 0.002, 0.002]),
        "against": Entry(seconds=0.001),
        "torch": Entry(seconds=0.008),
        "vllm": Entry("DRIFT", "it truncates", 0.003),
        "flashinfer": Entry("SKIPPED", "it runs only on a GPU"),
    }
    result = Result(
        "op/prefill/bf16", [8, 4], 2, 10**7, "copy", Goal(0.9, 1.2), entries, True, 1e10
    )
    return Report({"device": device, "ran_on": "hardware"}, [result])


def show(folder, *flags):
    return main(["bench", "--from", str(folder / "in.json"), *map(str, flags)])


def test_ratios_and_goals():
    (result,) = report().results
    assert (result.of_limit(), result.marked_peer, result.over("vllm")) == (0.5, "vllm*", 1.5)
    assert result.missed() == ["0.9 of copy"]
    assert Entry().timed([1, 2, 4, 5, 9]).spread == 0.75


def test_a_report_is_read_back_and_renews_only_its_part_of_a_page(tmp_path, capsys):
    report().write(tmp_path / "in.json")
    assert Report.read(tmp_path / "in.json") == report()
    page = tmp_path / "page.md"
    page.write_text(f"Before.\n{BEGIN}stale\n{END}After.\n")
    assert show(tmp_path, "--markdown", page) == 0
    text = page.read_text()
    assert text.startswith(f"Before.\n{BEGIN}a CPU")
    assert text.endswith(f"{END}After.\n")
    assert "stale" not in text
    assert "| op/prefill | 8×4 | 0.9 of copy, 1.2× | **0.50** | **1.50×** | vllm\\* |" in text
    assert "* vllm is DRIFT on op/prefill/bf16: it truncates" in capsys.readouterr().out


def test_a_miss_is_shown_with_its_pace(tmp_path, capsys):
    (slow,), (fast,) = report().results, report().results
    slow.pace, slow.share, slow.entries["vllm"].over_ours = 6e9, 0.6, 1.3
    fast.pace, fast.share, fast.name = 10e9, 0.95, "other/prefill/bf16"
    paced = Report(report().machine, [slow, fast])
    paced.write(tmp_path / "in.json")
    assert Report.read(tmp_path / "in.json") == paced
    assert show(tmp_path, "--markdown", tmp_path / "page.md") == 0
    text = (tmp_path / "page.md").read_text()
    assert "| **0.60** (pace 0.60) | **1.30×** |" in text
    assert "| 0.95 | 1.50× |" in text
    assert "pace" in capsys.readouterr().out


def test_a_near_miss_is_not_rounded_to_its_goal(tmp_path, capsys):
    (large,), (small,) = report().results, report().results
    large.share, large.entries["vllm"].over_ours = 0.896, 1.1996
    small.limit_rate, small.cold, small.goal = None, False, Goal(seconds=3e-6)
    small.entries = {"kernelproof": Entry(seconds=3.02e-6)}
    Report(report().machine, [large, small]).write(tmp_path / "in.json")
    assert show(tmp_path, "--markdown", tmp_path / "page.md") == 0
    for text in ((tmp_path / "page.md").read_text(), capsys.readouterr().out):
        assert all(figure in text for figure in ("0.896", "1.1996", "3.02 us"))


def test_a_report_without_ratios_by_round_is_read(tmp_path):
    path = tmp_path / "in.json"
    report().write(path)
    older = re.sub(r', "(over_ours|share|pace)": null', "", path.read_text())
    assert "pace" not in older
    path.write_text(older)
    assert Report.read(path) == report()


def test_a_page_keeps_its_line_endings_and_its_mode(tmp_path):
    report().write(tmp_path / "in.json")
    page = tmp_path / "page.md"
    page.write_text(f"Before.\n{BEGIN}{END}", newline="\r\n")
    page.chmod(0o600)
    assert show(tmp_path, "--markdown", page) == 0
    assert page.read_bytes().count(b"\n") == page.read_bytes().count(b"\r\n") > 3
    assert page.stat().st_mode & 0o777 == 0o600


def test_from_names_the_flags_that_it_ignores(tmp_path, capsys):
    report().write(tmp_path / "in.json")
    assert show(tmp_path, "--only", "op", "--seconds", "1") == 0
    assert capsys.readouterr().err == "kernelproof bench: --from ignores --only, --seconds\n"


def test_a_wrong_kernel_of_ours_fails_the_run(tmp_path):
    report(status="DRIFT").write(tmp_path / "in.json")
    assert show(tmp_path) == 1


def test_names_stay_text(tmp_path, capsys):
    name = "<script>&|[x](y)\x1b[2J"
    report(name).write(tmp_path / "in.json")
    show(tmp_path, "--chart", tmp_path / "c.svg", "--markdown", tmp_path / "p.md")
    assert name[:-4] in ElementTree.parse(tmp_path / "c.svg").findtext("{*}title")
    assert r"\<script\>\&\|\[x\](y)" in (tmp_path / "p.md").read_text()
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text[:-9], "is not a report of kernelproof bench"),
        (lambda text: "[]", "is not a report of kernelproof bench"),
        (lambda text: text.replace('"schema": 1', '"schema": 2'), "has schema 2"),
        (lambda text: text.replace('"entries"', '"others"'), "it has no 'entries'"),
        (lambda text: text.replace("0.008", "-1"), "'seconds' is -1, expected a positive number"),
        (lambda text: text.replace("0.008", "NaN"), "'seconds' is nan"),
        (lambda text: text.replace('"pace": null', '"pace": "x"'), "'pace' is 'x'"),
        (lambda text: json.dumps(json.loads(text) | {"results": []}), "it has no results"),
    ],
)
def test_a_damaged_report_is_refused(tmp_path, capsys, damage, said):
    path = tmp_path / "in.json"
    report().write(path)
    assert json.loads(path.read_text())["results"][0]["over_best_peer"] == 1.5
    path.write_text(damage(path.read_text()))
    assert show(tmp_path, "--chart", tmp_path / "c.svg") == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "c.svg").exists()


def test_the_docs_show_the_published_report(tmp_path):
    page, chart = tmp_path / "page.md", tmp_path / "chart.svg"
    page.write_bytes((DOCS / "benchmarks.md").read_bytes())
    flags = ["--from", DOCS / "benchmarks.json", "--chart", chart, "--markdown", page]
    assert main(["bench", *map(str, flags)]) == 0
    assert page.read_bytes() == (DOCS / "benchmarks.md").read_bytes()
    assert chart.read_bytes() == (DOCS / "images/benchmarks.svg").read_bytes()
