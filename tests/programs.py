"""Running programs as a user does."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, status=0, cwd=None, **variables):
    """Checks the exit status, unless that is None. A variable that is None is unset."""
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": search_path, "OPENBLAS_NUM_THREADS": 1, **variables}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert status in (None, done.returncode), (
        f"status {done.returncode}\n{done.stdout[-4000:]}\n{done.stderr[-6000:]}"
    )
    return done


def kernelproof(*arguments, **options):
    return run(sys.executable, "-m", "kernelproof", *arguments, **options)
