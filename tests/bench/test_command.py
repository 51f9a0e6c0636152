"""`kernelproof bench` from end to end, at small sizes. No test looks at how long anything took."""

import json
import os
import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from kernelproof.bench.results import Report
from kernelproof.catalog import all_workloads
from kernelproof.cli import main
from kernelproof.numerics.formats import FP16
from kernelproof.prebuilt.find import find_target

SMALL = ["--scale", "0.01", "--seconds", "0.001"]


@pytest.fixture
def bench(tmp_path, capsys):
    def run(*flags):
        status = main(["bench", "--json", str(tmp_path / "out.json"), *map(str, flags)])
        return status, *capsys.readouterr()

    return run


def results_in(folder):
    report = json.loads((folder / "out.json").read_text())
    assert report["schema"] == 1
    return report["results"]


def test_every_op_and_its_torch_peer_are_verified_and_timed(bench, tmp_path):
    pytest.importorskip("torch")
    status, out, _ = bench(*SMALL, "--dtype", "fp16", "--threads", "1", "--peers", "torch")
    results = results_in(tmp_path)
    assert status == 0
    ops = {result["name"].partition("/")[0] for result in results}
    assert ops == set(find_target("cpu").manifest.ops) - {
        "act_and_mul",
        "cutlass_fused_moe",
    }  # forms
    with_a_peer = {it.case.name for it in all_workloads([FP16], 0.01) if "torch" in it.peers}
    assert len(with_a_peer) >= 30
    for result in results:
        assert result["name"] in out
        assert (result["name"] in with_a_peer) == ("torch" in result["entries"])
        for name, entry in result["entries"].items():
            assert (entry["status"], entry["detail"]) == ("GREEN", ""), (result["name"], name)
            assert entry["seconds"] > 0
            assert entry["samples"] >= 5
        if result["limit"]:
            ours = result["work"] / result["entries"]["kernelproof"]["seconds"]
            assert result["of_limit"] == result["share"]
            assert 0.1 < result["share"] * result["limit_rate"] / ours < 10  # of the same work
        assert result["pace"] > 0
    assert "rms_norm/prefill" in "".join(
        ElementTree.parse(tmp_path / "out.svg").getroot().itertext()
    )


def test_against_an_older_build(bench, tmp_path):
    older = shutil.copytree(find_target("cpu").path, tmp_path / "older")
    flags = "--only", "silu_and_mul/prefill/bf16", "--peers", "none", "--threads", "1,2"
    status, out, _ = bench(*SMALL, *flags, "--against", older)
    assert status == 0
    assert "over --against" in out
    found = [(r["threads"], list(r["entries"]), r["over_best_peer"]) for r in results_in(tmp_path)]
    assert found == [(threads, ["kernelproof", "against"], None) for threads in (1, 2)]

    (older / "xllm_norm.so").write_bytes(b"")
    status, _, error = bench(*flags, "--against", older)
    assert status == 2
    assert "truncated or edited" in error


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--only", "rms_norm,group_norm"], "--only 'group_norm' is in no workload's name"),
        (["--only", "rms_norm", "--skip", "norm"], "no workload is selected"),
        (["--dtype", "fp8"], "--dtype is 'fp8', expected some of fp16, bf16, fp32"),
        (["--arch", "gfx950"], "gfx950"),
        (["--on", "sim"], "--on sim does not apply to the cpu back end"),
        (["--peers", "jax"], "--peers is 'jax'"),
        (["--threads", "0"], "--threads expects counts from 1"),
        (["--scale", "1000"], "--scale is 1000, expected at most 16"),
        (["--against", "/nowhere"], "/nowhere is not a folder"),
        (["--chart", "/"], "it is a folder"),
        (["--json", "same", "--chart", "./same"], "each need a file of their own"),
        (["--markdown", __file__], "has no lines <!-- kernelproof bench: begin -->"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(bench, tmp_path, flags, said):
    status, out, error = bench(*flags)
    assert (status, out, list(tmp_path.iterdir())) == (2, "", [])
    assert said in error


@pytest.mark.parametrize(
    ("stop", "earlier", "kept"),
    [
        (signal.SIGINT, ["out.svg"], "out.json"),
        (signal.SIGTERM, ["out.json", "out.svg"], "out.partial.json"),
    ],
)
def test_an_interrupt_keeps_what_was_measured_and_torch_is_not_needed(
    tmp_path, stop, earlier, kept
):
    for name in earlier:
        (tmp_path / name).write_text("whole")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-m", "kernelproof", "bench", "--json", tmp_path / "out.json"]
    with subprocess.Popen(
        [*command, "--skip", "attention"],
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": paths},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        text=True,
    ) as process:
        first = process.stdout.readline()
        process.send_signal(stop)
        rest = process.stdout.read()
    assert process.returncode == 130
    report = Report.read(tmp_path / kept)
    assert report.is_partial
    assert first.startswith(f"{report.results[0].name}: GREEN")
    assert {(tmp_path / name).read_text() for name in earlier} == {"whole"}
    assert "The run stopped early." in rest
    assert "torch is SKIPPED: torch is not installed" in rest
