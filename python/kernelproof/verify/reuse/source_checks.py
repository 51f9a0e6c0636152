"""Sees code ask for a source file's age, as it does to decide whether to compile it again."""

import functools
import os
import pathlib
from collections.abc import Callable
from typing import Any

from kernelproof.verify.reuse.mentions import C_SUFFIXES


def watch(note: Callable[[str], None]) -> None:
    """`os.stat` raises no audit event, and `os.path` and `pathlib` go through it."""
    stat = os.stat

    @functools.wraps(stat)
    def watched(path: Any, **options: Any) -> os.stat_result:
        if str(path).endswith(C_SUFFIXES) and options.get("dir_fd") is None:
            note(str(path))
        return stat(path, **options)

    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if stat in abilities:
            abilities.add(watched)
    os.stat = watched
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 keeps its own copy
        accessor.stat = staticmethod(watched)
