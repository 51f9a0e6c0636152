"""A script that runs a program and waits for all that it starts, even what it leaves behind.

It reads the program's command and environment from a descriptor, and adds a line on what became of
it. It imports nothing of the package.
"""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _run(command: list[str], environment: dict[str, str], patience: float) -> dict[str, object]:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        program = subprocess.Popen(
            command, env=environment, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        )
    except OSError as error:
        return {"error": error.strerror}
    while (ended := os.wait())[0] != program.pid:
        pass
    program.returncode = os.waitstatus_to_exitcode(ended[1])

    deadline = time.monotonic() + patience
    with contextlib.suppress(ChildProcessError):  # none is left
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.01)
        return {"status": program.returncode, "left": _children() or ["a process"]}
    return {"status": program.returncode, "left": []}


def _children() -> list[str]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            start, _, rest = (process / "stat").read_text(errors="replace").rpartition(")")
            if int(rest.split()[1]) == os.getpid():
                found.append(f"{start.partition('(')[2]} (process {process.name})")
    return found


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # the caller reports it
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with os.fdopen(int(sys.argv[1]), "r+") as file:
        file.write("\n" + json.dumps(_run(*json.load(file))))
