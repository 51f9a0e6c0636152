"""The CMake trees in build/, which keep a rebuild short and must never make it wrong."""

import fcntl
import hashlib
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kernelproof.builder.toolchains import Recipe
from kernelproof.builder.toolchains._host import host_compiler
from kernelproof.files import write_whole


@contextmanager
def only_builder(root: Path) -> Iterator[None]:
    """Builds share the trees, so a second one waits."""
    (root / "build").mkdir(exist_ok=True)
    with (root / "build/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def settings_hash(recipe: Recipe) -> str:
    """Covers all that decides a target's files but its sources and the Python ABI."""
    return _digest([asdict(recipe), _compiler_settings()])


def target_tree(root: Path, recipe: Recipe) -> Path:
    return _tree(root / "build" / recipe.target, _digest([asdict(recipe), _cached(root)]))


def bindings_tree(root: Path) -> Path:
    return _tree(root / "build/bindings", _digest(_cached(root)))


@contextmanager
def compiling(root: Path, sources: dict[str, str]) -> Iterator[None]:
    """Makes every source whose sha256 changed look new.

    Ninja and make go by the date, and would miss a file that `rsync -t` or `tar` put back, or that
    was saved as it was being compiled. The manifest would then vouch for old code.
    """
    record = root / "build/sources-1.json"
    try:
        seen = json.loads(record.read_bytes())
    except (OSError, ValueError):
        seen = {}
    for name, sha256 in sources.items():
        old_sha256, compiled_until = seen.get(name, (sha256, 0))
        if old_sha256 != sha256 and (root / name).stat().st_mtime <= compiled_until:
            (root / name).touch()

    def note(until: float) -> None:
        write_whole(record, json.dumps(seen | {n: (sha, until) for n, sha in sources.items()}))

    note(math.inf)  # stands if this process is killed
    try:
        yield
    finally:
        note(time.time())


def _compiler_settings() -> list[str]:
    return [host_compiler(), *(os.environ.get(name, "") for name in ("CXX", "CXXFLAGS", "LDFLAGS"))]


def _cached(root: Path) -> list[str]:
    """What CMake reads once and then keeps in its cache."""
    return [str(root), sys.prefix, sys.version, *_compiler_settings()]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _tree(path: Path, settings: str) -> Path:
    """A CMake tree, emptied if it was configured with other settings."""
    stamp = path / "kernelproof.settings"
    if not stamp.is_file() or stamp.read_text() != settings:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        stamp.write_text(settings)
    return path
