"""Sees which environment variables a user's own Python code asks for."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from kernelproof.files import is_installed

_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_ASKING = ("get", "getenv", "setdefault", "__contains__")


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(("<frozen", _PACKAGE)) or is_installed(file))


def watch(note: Callable[[str], None]) -> None:
    """Copying the whole environment is not asking: it holds much that changes with every run."""
    kind: Any = type(os.environ)
    get_item, keys = kind.__getitem__, kind.keys
    copying: set[tuple[CodeType, int]] = set()

    def watched_keys(self: Any) -> Any:
        caller = sys._getframe(1)
        copying.add((caller.f_code, caller.f_lasti))
        return keys(self)

    def watched_item(self: Any, name: str | bytes) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_name in _ASKING and not _is_users(caller):
            caller = caller.f_back
        if _is_users(caller) and (caller.f_code, caller.f_lasti) not in copying:
            note(os.fsdecode(name))
        return get_item(self, name)

    kind.__getitem__, kind.keys = watched_item, watched_keys
