"""`kernelproof sim` exits 0 only if all that the program meant to launch was checked."""

import json
import os
import signal
import subprocess
import sys

import pytest

from ascend.namespace import isolated
from kernelproof.sim.program import run_program
from needs import need
from sim.tools import SIMULATED, build, kernelproof_sim

LIBRARY = ("-shared", "-Xcompiler", "-fPIC")
STRIPPED, OVERRUN = ("-Xlinker", "-s"), ".take_step(b'overrun')"
GOOD = '"$0" launch wait'


def script(body, *flags, **variables):
    """In it, $0 is the program, built as it should be."""
    program = build("endings", *SIMULATED)
    return kernelproof_sim(*flags, "--", "sh", "-c", body, program, **variables)


@pytest.mark.parametrize(
    "body",
    [
        GOOD,
        '"$0" launch',  # it is run at exit
        '"$0" launch wait leave',
        '"$0" launch capture',
        '"$0" replay',
        '"$0"; "$0" launch',
        f"env -i /bin/true; {GOOD}",
        f"(sleep 1; {GOOD}) &",
        f"{GOOD}; sleep 100 & kill -9 $!",
    ],
)
def test_work_that_is_all_checked_passes(body):
    done = script(body)
    assert (done.returncode, "unchecked" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('"$0"', "no kernel ran"),
        ('"$0" capture', "no kernel ran"),
        ('"$0" refused', "a launch was refused: a block of (2048, 1, 1)"),
        ('"$0" launch refused launch', "a launch was refused"),
        ('"$0" launch wait overrun leave', "queued and never finished: fill(int*)"),
        ('"$0" launch wait replay leave', "never finished: fill(int*) (2 times)"),
        (f'{GOOD}; "$0" overrun die; true', "queued and never finished"),
        (f'{GOOD}; "$0" die; true', "was killed while it used the simulator"),
        (f'{GOOD}; env -i "$0" overrun; true', "was started without the simulator"),
        (f'{GOOD}; LD_PRELOAD= "$0" overrun; true', "was started without the simulator"),
        (f'{GOOD}; (unset KERNELPROOF_SIM_LOG; "$0" overrun)', "started without the simulator"),
        (f'{GOOD}; (ulimit -f 0; "$0" overrun); true', "findings may be lost"),
    ],
)
def test_work_that_went_unchecked_fails(tmp_path, body, cause):
    done = script(body, "--json", tmp_path / "report.json")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert cause in " ".join(json.loads((tmp_path / "report.json").read_text())["unchecked"])


def test_a_refusal_may_be_expected_but_something_must_run():
    assert script('"$0" launch refused', "--allow-refused").returncode == 0
    assert script('"$0" refused', "--allow-refused").returncode == 2


def test_a_child_that_outlives_the_script_is_waited_for():
    done = script(f'{GOOD}; (sleep 1; exec setsid "$0" overrun) > /dev/null 2>&1 &')
    assert (done.returncode, "out-of-bounds" in done.stderr) == (1, True)


def test_a_child_that_does_not_end_is_named(tmp_path):
    note = tmp_path / "pid"
    outcome = run_program(["sh", "-c", 'sleep 100 & echo $! > "$0"', str(note)], patience=0.5)
    os.kill(process := int(note.read_text()), signal.SIGKILL)
    assert outcome.left_running == [f"sleep (process {process})"]


@pytest.mark.parametrize("before", ["true", GOOD])
def test_a_child_with_a_stripped_static_runtime(before):
    static = build("endings", *STRIPPED)
    done = script(f'{before}; "$STATIC" overrun; true', STATIC=str(static))
    assert done.returncode == 2
    assert f"{static} has a CUDA runtime linked in that is stripped" in done.stderr


@pytest.mark.parametrize(
    ("flags", "use", "status"),
    [((), OVERRUN, 1), (STRIPPED, OVERRUN, 2), (STRIPPED, "", 0)],
)
def test_a_library_with_the_static_runtime_counts_once_it_is_used(flags, use, status):
    library = build("endings", *LIBRARY, *flags)
    code = f"import ctypes; ctypes.CDLL({str(library)!r}){use}"
    done = script(f'{GOOD}; "$PYTHON" -c "$CODE"', PYTHON=sys.executable, CODE=code)
    assert (done.returncode, str(library) in done.stderr) == (status, status == 2), done.stderr


@pytest.mark.parametrize("mishap", ['cat /dev/zero > "$TMPDIR/big"', 'rm -f "$TMPDIR"/*'])
def test_findings_outlast_a_tmpdir_that_fills_or_is_cleared(tmp_path, mishap):
    small_disk = 'mount -t tmpfs -o size=64k none "$TMPDIR" && exec "$@"'
    inside = isolated("unshare", "-m", "sh", "-c", small_disk, "sh")
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    mounting = subprocess.run([*inside, "true"], env=environment, check=False)
    need(mounting.returncode == 0, "a mount namespace")
    body = f'{GOOD}; {mishap}; for n in 1 2 3; do "$0" launch overrun; done; true'
    command = [sys.executable, "-m", "kernelproof", "sim", "--counters", "--", "sh", "-c", body]
    command.append(build("endings", *SIMULATED))
    done = subprocess.run([*inside, *command], env=environment, capture_output=True, text=True)
    assert (done.returncode, "7 launches on the simulator" in done.stderr) == (1, True), done.stderr
