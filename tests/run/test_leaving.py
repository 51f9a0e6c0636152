"""Workers end in good order, as profilers and sanitizers need, and are killed only if they hang."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ascend.tools import is_alive, verify

KERNELS = """
import atexit, ctypes, os, subprocess, threading, time
ARRAYS = "numpy"

def note(name):
    with open(name, "a") as file:
        print(os.getpid(), file=file)

def rms_norm(output, *_, **__):
    output[...] = 0

note("started")
{more}
"""
FEW_CASES = ("--impl", "kernels.py", "--only", "/rms_norm/", "--skip", "fused", "--shard", "1/50")


def pids(name):
    return sorted(Path(name).read_text().split())


def test_exit_handlers_run_however_much_they_print(capsys):
    more = """
atexit.register(lambda: (print("x" * 5_000_000), note("ended")))
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
libc.fputs(b"%d\\n" % os.getpid(), ctypes.c_void_p(libc.fopen(b"buffered", b"a")))
"""
    Path("kernels.py").write_text(KERNELS.format(more=more))
    assert "LAUNCH_FAIL" not in verify(capsys, *FEW_CASES).statuses
    assert pids("started") == pids("ended") == pids("buffered")


@pytest.mark.parametrize(
    "more",
    [
        "threading.Thread(target=time.sleep, args=[1000]).start()",
        "atexit.register(time.sleep, 1000)",
        "atexit.register(os.abort)",
        "print(subprocess.Popen(['sleep', '1000']).pid, file=open('started', 'a'))",
    ],
)
def test_one_that_does_not_leave_well_changes_no_verdict_and_leaves_nothing(capsys, more):
    Path("kernels.py").write_text(KERNELS.format(more=more))
    assert verify(capsys, *FEW_CASES).statuses.isdisjoint({"LAUNCH_FAIL", "TIMEOUT"})
    assert not any(map(is_alive, pids("started")))


def test_ctrl_c_does_not_wait_for_one_that_is_leaving():
    more = "atexit.register(lambda: (note('leaving'), time.sleep(1000)))"
    Path("kernels.py").write_text(KERNELS.format(more=more))
    script = (
        "import signal, sys; from kernelproof.cli import main\n"
        "from kernelproof.verify.workers import worker\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "worker._SECONDS_FOR_OTHERS_TO_LEAVE = 1000; sys.exit(main(sys.argv[1:]))"
    )
    with subprocess.Popen([sys.executable, "-c", script, "verify", *FEW_CASES]) as run:
        try:
            while not Path("leaving").exists() and run.poll() is None:
                time.sleep(0.05)
            time.sleep(0.5)
            run.send_signal(signal.SIGINT)
            assert run.wait(30) == 130
        finally:
            run.kill()
    assert not any(map(is_alive, pids("started")))
