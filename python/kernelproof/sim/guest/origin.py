"""Which line of the program is asking for work."""

import atexit
import ctypes
import functools
import os
import sys
import threading
from pathlib import Path
from types import FrameType

from . import native

_FRAMEWORK, _LIBRARY, _PROGRAM = range(3)
_FRAMEWORKS = (
    "torch",
    "triton",
    "cupy",
    "cupyx",
    "numba",
    "numba_cuda",
    "cuda",
    "_pytest",
    "pluggy",
)
_OURS = f"{Path(__file__).parents[2]}/"
_STANDARD = f"{Path(os.__file__).parent}/"


@functools.cache
def _kind_of(path: str) -> int:
    _, installed, rest = path.rpartition("-packages/")
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or _OURS
    if path.startswith((_OURS, generated, "<frozen", "<eval_with_key>")):
        return _FRAMEWORK
    if installed:
        return _FRAMEWORK if rest.partition("/")[0] in _FRAMEWORKS else _LIBRARY
    return _FRAMEWORK if path.startswith(_STANDARD) else _PROGRAM


def _lines(frame: FrameType | None) -> list[str]:
    """The innermost line of a library, if there is one on the way to the program's."""
    lines: list[str] = []
    while frame:
        kind = _kind_of(frame.f_code.co_filename)
        if kind == _PROGRAM or (kind == _LIBRARY and not lines):
            lines.append(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        if kind == _PROGRAM:
            break
        frame = frame.f_back
    return lines


def current() -> bytes:
    lines = _lines(sys._getframe())
    if not lines:  # autograd has a thread of its own, for which the program is waiting
        lines = _lines(sys._current_frames().get(threading.main_thread().ident or 0))
    return native.encoded(", called from ".join(lines))


def describe(into: int, room: int) -> None:
    text = current()[: room - 1] + b"\0"
    ctypes.memmove(into, text, len(text))


_callback = native.FindOrigin(describe)
_is_set = False


def _leave() -> None:
    """What is pending may need Python, so it runs while there is one."""
    native.settle()
    native.set_origin_finder(None)


def fit(_: object = None) -> None:
    global _is_set
    if not _is_set:
        native.set_origin_finder(_callback)
        atexit.register(_leave)
    _is_set = True
