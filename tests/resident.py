"""Measures this process's resident memory."""

import ctypes
import re
from pathlib import Path


def _bytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def with_growth(function, *arguments):
    """The function's result, and the most bytes that the resident memory grew by meanwhile."""
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or memory that was freed would hide it
    Path("/proc/self/clear_refs").write_text("5")
    before = _bytes("VmRSS")
    result = function(*arguments)
    return result, _bytes("VmHWM") - before
