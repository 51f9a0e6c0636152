"""--exe: what someone else's program is given, and what each way of failing is called."""

import shlex
import subprocess
from pathlib import Path

import pytest

from ascend.tools import KEY_COUNTS, is_alive, only, script, stand_in, verify
from kernelproof.cli import main
from kernelproof.impls.program import BASIC, FEATURES, Program
from kernelproof.verify.select import every_case

EACH_KIND = r"""
out=$IO_DIR/output_o.bin bytes=$((NUM_HEADS * Q_LEN * HEAD_DIM * 2))
case $KV_LEN in
  7) kill -SEGV $$ ;;
  15) ;;
  16) attend; truncate -s -2 "$out" ;;
  17) head -c $bytes /dev/zero | tr '\0' '\377' > "$out" ;;
  31) attend; printf 'noise\n\377\nno such operator\n' >&2; exit 9 ;;
  32) attend; echo >> "$IO_DIR/k.bin" ;;
  33) attend; echo >> "$out" ;;
  63) head -c 30000000 /dev/zero >&2; attend; sleep 1000 & ;;
  *) attend ;;
esac
"""


@pytest.mark.parametrize("devices", ["0", "1,2,3"])
def test_each_kind_of_failure_gets_its_status_and_each_case_one_row(capsys, monkeypatch, devices):
    monkeypatch.setattr("kernelproof.verify.shrink._MOST_SECONDS", 0)
    run = verify(capsys, "--exe", script(Path(), EACH_KIND), *only(), "--devices", devices)
    rows = run.by_keys()
    assert (run.status, len(run.rows), tuple(rows)) == (1, len(KEY_COUNTS), KEY_COUNTS)
    due = {
        7: ("LAUNCH_FAIL", "killed (Segmentation fault)"),
        15: ("LAUNCH_FAIL", "wrote no output_o.bin"),
        16: ("BAD_SHAPE", "bytes, expected"),
        17: ("DRIFT", "is nan"),
        31: ("LAUNCH_FAIL", "exited with status 9: no such operator"),
        32: ("FAULT", "changed its input, k.bin"),
        33: ("BAD_SHAPE", "bytes, expected"),
    }
    for keys, row in rows.items():
        status, detail = due.get(keys, ("GREEN", ""))
        assert (row["status"], detail in row["detail"]) == (status, True), row
    assert (rows[1]["ran_on"], rows[15]["ran_on"]) == ("stand-in", "unknown")
    assert "retired" not in run.err
    assert not list(Path("tmp").iterdir())


def test_a_hang_is_a_timeout_and_its_children_are_killed(capsys):
    body = "setsid sleep 1000 & echo $! $$ >> pids; (sleep 1000 & echo $! >> pids); exec sleep 1000"
    run = verify(capsys, "--exe", script(Path(), body), *only([1]), "--timeout", 5)
    pids = Path("pids").read_text().split()
    assert (run.status, run.statuses, len(pids)) == (1, {"TIMEOUT"}, 3)
    assert not any(map(is_alive, pids))
    assert not list(Path("tmp").iterdir())


def test_each_case_has_a_fresh_private_folder_and_only_the_basic_variables(capsys, monkeypatch):
    monkeypatch.setenv("DTYPE", "bf16")
    body = 'echo "$IO_DIR" $(stat -c %a "$IO_DIR") $(ls "$IO_DIR") $DTYPE$LAYOUT >> seen; attend'
    assert verify(capsys, "--exe", script(Path(), body), *only()).status == 0
    folders, rest = zip(
        *(line.split(" ", 1) for line in Path("seen").read_text().splitlines()), strict=True
    )
    assert len(set(folders)) == len(KEY_COUNTS)
    assert set(rest) == {"700 k.bin q.bin v.bin"}


def test_a_failing_cases_folder_is_kept_on_request_and_can_be_run(capsys):
    program = script(Path(), "[ $KV_LEN = 7 ] && [ ! -e mended ] && exit 1; attend", "my op's test")
    rows = verify(capsys, "--exe", program, *only([1, 7]), "--keep-failed", "kept").by_keys()
    [kept] = Path("kept").absolute().iterdir()
    assert rows[7]["extra"]["kept"] == str(kept)
    Path("mended").touch()
    subprocess.run(["sh", kept / "run.sh"], check=True)
    assert (kept / "output_o.bin").stat().st_size == (kept / "q.bin").stat().st_size
    assert main(shlex.split(rows[7]["replay"])[1:]) == 0


def test_a_program_that_does_not_repeat_its_bits_is_a_fault(capsys, monkeypatch):
    monkeypatch.setattr("kernelproof.verify.shrink._MOST_SECONDS", 0)
    body = """attend; [ -e "$IO_DIR/again" ] && printf xx 1<> "$IO_DIR/output_o.bin"
    touch "$IO_DIR/again" """
    run = verify(capsys, "--exe", script(Path(), body), "--only", "@after-other-data")
    assert run.statuses == {"FAULT"}


def test_a_program_that_is_rebuilt_during_the_run_stops_it(capsys):
    run = verify(capsys, "--exe", script(Path(), 'attend; echo >> "$0"'), *only([1, 7]))
    assert (run.status, run.rows, "changed or removed during the run" in run.err) == (2, [], True)


@pytest.mark.parametrize("features", [(), *((name,) for name in FEATURES), FEATURES])
def test_it_gets_exactly_the_optional_variables_that_it_names(features):
    subject = Program(stand_in(), "npu")
    subject.features = features
    problems = map(subject.problem_of, subject.own_cases(every_case()))
    assert {name for p in problems for name in p.variables()} == {*BASIC[:4], *features}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--exe", "absent"], "is not a file"),
        (["--exe", "tmp"], "is not a file"),
        (["--exe", "text"], "chmod"),
        (["--exe", "program", "--exe-features", "window"], "expected all, or NUM_KV_HEADS"),
        (["--exe-features", "all"], "needs --exe"),
        (["--exe", "program", "--keep-failed", "text"], "not a folder"),
    ],
)
def test_wrong_flags_are_status_2(capsys, flags, cause):
    script(Path(), "attend")
    Path("text").touch()
    run = verify(capsys, *flags)
    assert (run.status, cause in run.err) == (2, True)
