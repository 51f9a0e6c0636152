"""A user's kernel whose correctness is decided by code that it loads in one way or another."""

import subprocess
from pathlib import Path

from verifier.tools import NORM, write

CASES = ("--only", "/rms_norm/plain/", "--skip", "fused,@")  # one for each of three dtypes


def kernel(gain, prelude="", name="kernels.py"):
    """Right if the expression `gain` is 1. Each call adds a line to the file `calls`."""
    fault = f"y *= {gain}; print(file=open({str(Path('calls').absolute())!r}, 'a'))"
    return write(name, f"import ctypes, os, subprocess\n{prelude}\n{NORM.format(fault=fault)}")


def was_called():
    """Since this was last asked."""
    called = Path("calls").exists()
    Path("calls").unlink(missing_ok=True)
    return called


def library(name, source, *flags):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", name, *flags]
    subprocess.run(command, input=source, text=True, check=True)
