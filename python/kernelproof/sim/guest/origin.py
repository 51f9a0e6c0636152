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
_MOST_LINES = 3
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
    """The program's innermost lines, after a library's if there is one on the way to them."""
    lines: list[str] = []
    unnamed: list[str] = []  # `python -c`, or else code that a library has generated
    while frame and len(lines) < _MOST_LINES:
        path = frame.f_code.co_filename
        kind = _kind_of(path)
        if kind == _PROGRAM or (kind == _LIBRARY and not lines):
            (unnamed if path == "<string>" else lines).append(f"{path}:{frame.f_lineno}")
        frame = frame.f_back
    return lines or unnamed[-1:]


def is_saving() -> bool:
    """Whether torch is copying a whole storage, of which only a part need be in use."""
    frame: FrameType | None = sys._getframe()
    while frame and _kind_of(frame.f_code.co_filename) == _FRAMEWORK:
        if frame.f_code.co_filename.endswith(("/torch/serialization.py", "/torch/storage.py")):
            return True
        frame = frame.f_back
    return False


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
