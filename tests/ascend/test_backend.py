"""`kernelproof verify --backend npu`: where it runs, and the sweep's two suites."""

import os
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from ascend.tools import only, script, stand_in, verify
from kernelproof.builder.toolchains import npu as toolchain
from kernelproof.catalog import all_specs
from kernelproof.cli import main
from kernelproof.errors import BuildError, DeviceError
from kernelproof.impls import npu
from kernelproof.verify.select import Selection, case_named, select

no_npu = pytest.mark.skipif(bool(npu.sign_of_npu()), reason="this host has an NPU")


def staged():
    return "--backend", "npu", "--prebuilt", stand_in().parent


@no_npu
def test_the_stand_in_is_named_first_last_and_in_every_row(capsys):
    run = verify(capsys, *staged(), *only(), "--devices", "1,7")
    assert (run.status, run.statuses) == (0, {"GREEN"})
    lines = run.out.splitlines()
    assert "stand-in" in lines[0]
    assert "stand-in" in lines[-1]
    assert {row["ran_on"] for row in run.rows} == {"stand-in"}
    assert {row["extra"]["device_id"] for row in run.rows} == {1, 7}
    assert all(row["replay"].endswith(f"--devices {row['extra']['device_id']}") for row in run.rows)
    assert main(shlex.split(run.rows[0]["replay"])[1:]) == 0


@no_npu
def test_a_device_that_is_not_there_is_status_3(capsys, monkeypatch):
    assert verify(capsys, *staged(), "--on", "hardware").status == 3
    assert verify(capsys, *staged(), "--devices", "8").status == 3
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "4,5")
    run = verify(capsys, *staged(), "--devices", "4")
    assert (run.status, "numbered from 0" in run.err) == (3, True)


@no_npu
def test_a_host_with_the_drivers_tools_never_falls_back(capsys, monkeypatch):
    assert npu.visible_devices() == []
    script(Path(), "exit 1", "npu-smi")
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    run = verify(capsys, *staged())
    assert (run.status, run.rows) == (3, [])
    assert "npu-smi" in run.err
    assert "set_env.sh" in run.err
    with pytest.raises(DeviceError, match="libascendcl"):
        npu.visible_devices()
    assert verify(capsys, *staged(), *only([1]), "--on", "sim").status == 0


def test_a_named_cann_that_is_incomplete_is_not_passed_over(monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(Path.cwd()))
    with pytest.raises(BuildError, match=r"has no include/acl/acl\.h"):
        toolchain.recipes(())
    [recipe] = toolchain.recipes(("standin",))
    assert (recipe.target, recipe.links) == ("ascend-standin", ())


def test_production_holds_the_legacy_cases_and_eight_more():
    def shapes(suite):
        return {
            (case.name.replace("legacy ", ""), *case.shape, case.params["keys"])
            for case in select(Selection(suite))
        }

    production, legacy = shapes("production"), shapes("legacy")
    assert (len(production), len(legacy), legacy < production) == (264, 256, True)
    added = Counter((queries, size) for _, _, queries, _, size, _ in production - legacy)
    assert added == {(8, 192): 4, (8, 256): 4}
    assert ("attention/Llama-3.1-405B q4 kv3000/fp16", 1, 4, 128, 128, 3000) in legacy


def test_legacy_data_is_numpys_old_stream_seeded_with_the_cases_number():
    case = case_named("attention/legacy Llama-3.1-8B / Qwen3-8B q2 kv64/fp16", Selection())
    arguments = all_specs()["attention"].arguments(case, seed=5)
    np.random.seed(12)  # it follows the model's twelve cases with one query
    for name, length in zip("qkv", (2, 64, 64), strict=True):
        due = np.random.randn(32, length, 128).astype(np.float16)
        assert np.array_equal(arguments[name].values[0].swapaxes(0, 1), due)


@pytest.mark.parametrize("suite", ["production", "legacy"])
@pytest.mark.parametrize("backend", ["npu", "cpu"])
def test_the_sweeps_small_cases_are_green(capsys, backend, suite):
    flags = (*staged(), "--on", "sim") if backend == "npu" else ("--backend", "cpu")
    small = "big head q1 kv1/,experiment q8 kv64/,(MLA) q2 kv64/,experiment q1 kv1025/"
    run = verify(capsys, *flags, "--devices", "0", "--suite", suite, "--only", small)
    assert (run.status, len(run.rows), run.statuses) == (0, 5, {"GREEN"})
    assert ({row["atol"] for row in run.rows} == {0.001}) == (suite == "legacy")


LOSES_ITS_LAST_KEY = """
cd "$IO_DIR"; mkdir short; cp q.bin short; row=$((HEAD_DIM * 2))
for name in k v; do
  for head in $(seq 0 $((NUM_HEADS - 1))); do
    dd if=$name.bin iflag=skip_bytes,count_bytes bs=4M status=none \\
      skip=$((head * KV_LEN * row)) count=$(((KV_LEN - 1) * row))
  done > short/$name.bin
done
export IO_DIR=short KV_LEN=$((KV_LEN - 1)); attend && mv short/output_o.bin .
"""


def test_production_catches_a_lost_last_key_among_16384(capsys, monkeypatch):
    monkeypatch.setattr("kernelproof.verify.shrink._MOST_SECONDS", 0)
    flags = ("--exe", script(Path(), LOSES_ITS_LAST_KEY), "--only", "experiment q1 kv16384")
    [row] = verify(capsys, *flags, "--suite", "production").rows
    assert row["status"] == "DRIFT"
    assert row["extra"]["share_of_bound"] > 10
