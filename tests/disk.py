"""Watching what reaches the disk, and who may read it."""

import os
import stat
from contextlib import contextmanager


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def inodes(*paths):
    return {path.stat().st_ino for path in paths}


@contextmanager
def umask(mask):
    previous = os.umask(mask)
    try:
        yield
    finally:
        os.umask(previous)


def is_open_to_others(path, top):
    """Whether another user who stands in `top` can read it."""
    between = [parent for parent in path.parents if top in parent.parents]
    return bool(mode(path) & 0o044) and all(mode(parent) & 0o011 for parent in between)


def watch_flushes(monkeypatch, has_its_name):
    """The inodes that are flushed before `has_its_name()` holds, and those that are after."""
    before, after = set(), set()

    def note(descriptor):
        (after if has_its_name() else before).add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    return before, after
