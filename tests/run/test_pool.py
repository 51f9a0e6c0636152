"""Real workers: their order, their memory, their devices, and code that takes them down."""

import json
from pathlib import Path

import pytest

from ascend.tools import KEY_COUNTS, is_alive, only, script, stand_in, verify
from kernelproof.cli import main
from kernelproof.impls.foreign.subjects import Foreign
from kernelproof.row import Status
from kernelproof.verify.select import Selection, select
from kernelproof.verify.workers import pool, sharing
from kernelproof.verify.workers.sharing import Shard


def test_the_largest_cases_come_first_and_alone_if_memory_is_short(capsys):
    program = script(Path(), "mkdir busy || exit 1; echo $KV_LEN >> order; attend; rmdir busy")
    cases = ",".join(f"experiment q1 kv{keys}/" for keys in (1, 64, 512, 1023))
    flags = ("--suite", "production", "--only", cases, "--devices", "0,1,2", "--memory", "1e-6")
    assert verify(capsys, "--exe", program, *flags).status == 0
    assert Path("order").read_text().split() == ["1023", "512", "64", "1"]


def test_the_default_budget_heeds_a_containers_limit(monkeypatch):
    Path("memory").mkdir()
    Path("memory/memory.limit_in_bytes").write_text("1000000\n")
    Path("memory.max").write_text("max\n")
    monkeypatch.setattr(sharing, "_CGROUPS", Path.cwd())
    assert sharing.default_budget() == 800_000


def test_a_broken_device_is_named_and_retired_and_its_cases_move_on(capsys, monkeypatch):
    monkeypatch.setenv("ACL_STANDIN_FAIL", "aclrtSynchronizeStream@2=507015,aclrtMalloc@5=crash")
    staged = ("--backend", "npu", "--prebuilt", stand_in().parent, "--on", "sim")
    run = verify(capsys, *staged, *only(), "--devices", "2,3,5")
    assert (run.status, tuple(run.by_keys()), run.statuses) == (0, KEY_COUNTS, {"GREEN"})
    assert {row["extra"]["device_id"] for row in run.rows} == {3}
    assert "npu device 2 is retired" in run.err
    assert "507015" in run.err
    moved = {device for row in run.rows for device in row["extra"].get("moved_from", [])}
    assert moved == {"npu device 2", "npu device 5"}


UNRULY = """
import os, subprocess, sys
ARRAYS = "numpy"

def rms_norm(*arguments):
    print(subprocess.Popen(["sleep", "1000"], start_new_session=True).pid, file=open("pids", "a"))
    print("x" * 5_000_000, "\\nlast words", flush=True)
    {ending}
"""


@pytest.mark.parametrize(
    ("ending", "detail"),
    [("os._exit(0)", "exited with status 0"), ("os.kill(os.getpid(), 11)", "Segmentation fault")],
)
def test_a_worker_that_ends_is_its_cases_failure_and_leaves_nothing(capsys, ending, detail):
    Path("kernels.py").write_text(UNRULY.format(ending=ending))
    [row] = verify(
        capsys, "--impl", "kernels.py", "--only", "/rms_norm/one-axis/fp16", "--skip", "fused"
    ).rows
    assert row["status"] == "LAUNCH_FAIL"
    assert detail in row["detail"]
    assert row["detail"].endswith(": last words")
    assert not is_alive(Path("pids").read_text().strip())


def test_an_op_that_always_crashes_is_given_up(capsys, monkeypatch):
    monkeypatch.setattr(Foreign, "workers_per_device", 1)
    monkeypatch.setitem(pool._MOST_LOSSES, Status.LAUNCH_FAIL, (2, "crashed"))
    Path("kernels.py").write_text("import os\nARRAYS = 'numpy'\nrms_norm = lambda *_: os.abort()")
    run = verify(capsys, "--impl", "kernels.py", "--only", "/rms_norm/", "--skip", "fused")
    crashes = [row for row in run.rows if row["status"] == "LAUNCH_FAIL"]
    assert (run.status, run.statuses) == (1, {"LAUNCH_FAIL", "SKIPPED"})
    assert len(crashes) in (2, 3)  # one may have started already


@pytest.mark.parametrize("count", [1, 2, 7, 300])
def test_shards_hold_each_case_once_and_weigh_alike(count):
    cases = select(Selection("production"))
    pieces = [Shard(index + 1, count).of(cases) for index in range(count)]
    assert sorted(c.name for piece in pieces for c in piece) == sorted(c.name for c in cases)
    assert Shard(1, count).of(cases[::-1]) == pieces[0][::-1]
    weights = [sum(map(sharing.memory_of, piece)) for piece in pieces]
    assert max(weights) - min(weights) <= max(map(sharing.memory_of, cases))


def test_report_joins_the_shards_and_notices_a_missing_one(capsys):
    for index in (1, 2, 3):
        assert verify(capsys, "--exe", stand_in(), *only(), "--shard", f"{index}/3").status == 0
        Path("report.json").rename(f"{index}.json")
    assert main(["report", "1.json", "2.json", "3.json", "--json", "all.json"]) == 0
    assert len(json.loads(Path("all.json").read_text())) == len(KEY_COUNTS)
    assert main(["report", "1.json", "3.json"]) == 1
    assert "missing shard 2" in capsys.readouterr().out


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1/0", "1", "a/b", "-1/2", "13/13"])
def test_a_wrong_or_empty_shard_is_status_2(capsys, shard):
    assert verify(capsys, "--exe", stand_in(), *only(), f"--shard={shard}").status == 2
