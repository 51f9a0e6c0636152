"""The GPU benchmark, as far as a simulator can take it."""

import json
import os
import subprocess
import sys

import pytest

from kernelproof.cli import main
from kernelproof.impls.choice import Choice
from kernelproof.impls.staged import subjects_of
from kernelproof.prebuilt.find import staged_targets
from needs import need

each_backend = pytest.mark.parametrize("backend", ["cuda", "hip"])


def first_target(backend):
    return need(staged_targets(backend), f"a compiler for {backend}")[0]


@each_backend
def test_a_simulator_gives_counters_and_no_times(backend, tmp_path, capsys):
    flags = ["--backend", backend, "--arch", first_target(backend).manifest.arch, "--on", "sim"]
    flags += ["--only", "silu_and_mul/prefill/bf16,moe_compute_index/prefill"]
    assert main(["bench", *flags, "--json", str(tmp_path / "out.json")]) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["machine"]["ran_on"] == "simulator"
    for result in report["results"]:
        (entry,) = result["entries"].values()
        assert (entry["status"], entry["seconds"], result["of_limit"]) == ("GREEN", None, None)
        assert entry["counters"]["sectors_written"] > 0
    assert "1.00x" in capsys.readouterr().out  # an activation touches each byte once
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


# The hardware's way of timing. The simulator checks each call, and has no time to give.
REPLAY = """
import sys
from kernelproof import catalog
from kernelproof.bench import contest, gpu
from kernelproof.numerics.formats import BF16
from kernelproof.impls.gpu import GpuModules
from kernelproof.prebuilt.find import staged_targets

impl = GpuModules(staged_targets(sys.argv[1])[0], [0]).open(0)
timer = gpu.GpuTimer(impl.device)
timer.cache_bytes, timer.copy_bytes = 1, 4096

def interleave(stopwatches, seconds):
    for name, stopwatch in stopwatches.items():
        timer.device.take_launches()
        assert stopwatch(0, 20) > 0
        print(name, len(timer.device.take_launches()), timer.device.take_findings())
    return dict.fromkeys(stopwatches, [1.0, 1.0])

contest.interleave = interleave
for workload in catalog.all_workloads([BF16], 1e-9):
    if workload.case.name in ("rms_norm/prefill/bf16", "moe_fused_topk/prefill-softmax/bf16"):
        each = contest.Contest(workload, timer, {"kernelproof": impl}, ["torch"])
        (result,) = each.time(1)
        print(result.goal.of_limit, *(entry.status for entry in result.entries.values()))
        each.free()
"""


@each_backend
def test_calls_are_captured_and_replayed_between_events(backend):
    (subject,) = subjects_of([first_target(backend)], Choice(on="sim"))
    environment = {**os.environ, **subject.environment}
    command = [sys.executable, "-c", REPLAY, backend]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    # A graph of 16 calls: once to fill the queue, and twice for 20 calls.
    assert done.stdout.splitlines() == [
        *("kernelproof 48 []", "0 GREEN SKIPPED"),
        *("kernelproof 48 []", "limit 0 []", "0.9 GREEN SKIPPED"),
    ], done.stderr
