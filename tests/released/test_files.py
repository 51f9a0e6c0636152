"""Files that release 0.1.0 stored still open, whole. stored/README.md says where they came from.

Some formats are read only by users' own scripts. Those go on working if what we write today has
every key of the stored file, with a value of the same kind.
"""

import hashlib
import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import pytest

from kernelproof import ops
from pad.checkpoints import contents
from programs import ROOT
from sim.tools import SIMULATED, build, kernelproof_sim

STORED = Path(__file__).parent / "stored"
SHARDS = [STORED / "shard-1.json", STORED / "shard-2.json"]
FAILED = ("DRIFT", "FAULT")  # that release did not fail a case that was declined


def read(path):
    return json.loads(Path(path).read_text())


def kinds(value, path=""):
    """Where each value of some JSON lies, and of what kind it is."""
    if isinstance(value, dict):
        return {kind for key, each in value.items() for kind in kinds(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {kind for each in value for kind in kinds(each, f"{path}[]")}
    return {(path, float if type(value) is int else type(value))}


def in_order(rows):
    return sorted(rows, key=lambda row: (row["extra"]["target"], row["name"]))


def here(command):
    """A stored command, with this checkout's files in the place of that one's."""
    (cpu,) = ROOT.glob("prebuilt/cpu-*")
    command = command.replace("/srv/prebuilt/cpu-x86_64", shlex.quote(str(cpu)))
    return command.replace("/srv", shlex.quote(str(STORED)))


def test_a_manifest(cli):
    """Its binaries are not kept, so it is given today's, and what describes this host."""
    (staged,) = ROOT.glob("prebuilt/cpu-*")
    today, manifest = read(staged / "manifest.json"), read(STORED / "manifest.json")
    assert manifest.keys() <= today.keys()
    folder = Path(staged.name)
    folder.mkdir()
    for name in manifest["files"]:
        shutil.copy(staged / name, folder)
        manifest["files"][name] = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    manifest |= {key: today[key] for key in ("arch", "cpu", "python_abi", "needs")}
    (folder / "manifest.json").write_text(json.dumps(manifest))

    done = cli.verify("--prebuilt", folder, "--only", "settings", "--skip", "@")
    assert done.status == 0, done.out + done.err
    judged = {
        row["family"]: row["artifact_sha256"] for row in done.rows if row["status"] == "GREEN"
    }
    for op, file in manifest["ops"].items():
        assert judged[op] == manifest["files"][file]


@pytest.mark.parametrize(
    ("reports", "status"),
    [(SHARDS, 1), ([STORED / f"{name}.json" for name in ("cpu", "cuda", "versus")], 0)],
)
def test_reports_are_joined_and_converted(cli, reports, status):
    rows = [row for report in reports for row in read(report)]
    done = cli("report", *reports, "--json", "all.json", "--html", "all.html", "--junit", "all.xml")
    assert done.status == status, done.out + done.err
    assert in_order(read("all.json")) == in_order(rows)
    assert len(ElementTree.parse("all.xml").findall(".//testcase")) == len(rows)
    page = Path("all.html").read_text("utf-8")
    for row in rows:
        assert row["extra"]["target"] in page
        if "smallest" in row["extra"]:
            assert all(it in page for it in (row["detail"], row["extra"]["smallest"]["replay"]))


def test_a_missing_shard_is_noticed(cli):
    done = cli("report", SHARDS[1], "--json", "all.json")
    assert (done.status, len(read("all.json"))) == (1, len(read(SHARDS[1])) + 1)
    assert "shard 1/2" in done.out.lower()


def test_a_reports_failures_run_again_and_are_compared(cli):
    cli("report", *SHARDS, "--json", "before.json")
    shutil.copy("before.json", "report.json")
    before = {row["name"]: row for row in read("before.json") if row["status"] in FAILED}
    after = {
        row["name"]: row for row in cli.verify("--impl", STORED / "kernels.py", "--failed").rows
    }
    assert after.keys() == before.keys()
    for name, row in before.items():
        assert after[name]["status"] == row["status"]
        del row["extra"]["shard"]
    assert kinds([*before.values()]) <= kinds([*after.values()])
    assert cli("report", "--diff", "before.json", "report.json").status == 0

    worse = cli("report", "--diff", STORED / "cpu.json", "report.json")
    assert (worse.status, "rms_norm/plain/fp16" in worse.out) == (1, True)


def test_a_rows_commands_repeat_its_failure(cli):
    (row,) = [row for row in read(SHARDS[1]) if row["status"] == "DRIFT"]
    for command in (row["replay"], row["extra"]["smallest"]["replay"]):
        done = cli.typed(here(command), "--no-shrink")
        assert (done.status, f"DRIFT {row['name']}" in done.out) == (1, True), done.out


def test_a_saved_case(cli):
    stored = np.load(STORED / "case.npz")
    about = json.loads(str(stored["about"]))
    x, weight = (stored[name].astype(ml_dtypes.bfloat16) for name in ("input", "weight"))
    output = np.empty_like(x)
    ops.rms_norm(output, x, weight, about["arguments"]["eps"])
    assert (abs(output.astype(float) - stored["expected.output"]) <= stored["bound.output"]).all()

    assert cli.typed(here(about["replay"]), "--save", "today.npz").status == 0
    today = np.load("today.npz")
    assert kinds(about) <= kinds(json.loads(str(today["about"])))
    for name in set(stored) - {"about"}:
        assert (today[name].dtype, today[name].shape) == (stored[name].dtype, stored[name].shape)


def test_the_simulators_report(tmp_path):
    program = build("small", *SIMULATED)
    assert kernelproof_sim("--json", tmp_path / "sim.json", "--", program, "x").returncode == 1
    stored, today = read(STORED / "sim.json"), read(tmp_path / "sim.json")
    assert kinds(stored) <= kinds(today)
    assert today["schema"] == stored["schema"]
    for key in ("kind", "kernel", "block", "thread", "count"):
        assert today["findings"][0][key] == stored["findings"][0][key]


def test_benchmark_reports(cli):
    outputs = ("--chart", "chart.svg", "--markdown", "page.md")
    done = cli("bench", "--from", STORED / "bench-cpu.json", *outputs)
    assert done.status == 0, done.err
    for shown in (done.out, Path("page.md").read_text("utf-8")):
        assert all(figure in shown for figure in ("1.17", "1.94", "2.36", "1.23", "1.1 us", "vllm"))
    assert "silu_and_mul" in Path("chart.svg").read_text("utf-8")

    done = cli("bench", "--from", STORED / "bench-cuda.json")
    assert (done.status, "2524" in done.out, "1.50x" in done.out) == (0, True, True)


def test_a_pad_plan_and_its_checkpoint(cli):
    shutil.copytree(STORED / "model", "model")
    assert cli("pad", "model", "--tp", 3, "--out", "padded", "--json", "plan.json").status == 0
    assert contents(Path("padded")) == contents(STORED / "padded")
    stored, today = read(STORED / "plan.json"), read("plan.json")
    assert kinds(stored) <= kinds(today)
    for key in stored["model"].keys() - {"warnings"}:
        assert today["model"][key] == stored["model"][key]

    assert cli("pad", STORED / "padded", "--tp", 3, "--json", "again.json").status == 0
    again = read("again.json")
    assert (again["needs_padding"], again["model"]["before"]) == (False, stored["model"]["after"])
