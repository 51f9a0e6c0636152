"""The hashes that say whether a staged target is current, and the CMake trees in build/, which
keep a rebuild short and must never make it wrong."""

import fcntl
import hashlib
import json
import math
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from kernelproof.builder.toolchains import Recipe, toolchain
from kernelproof.builder.toolchains._host import host_compiler
from kernelproof.files import write_whole
from kernelproof.prebuilt.manifest import sha256_of

_SHARED = ("CMakeLists.txt", "cmake/manifest.cmake")
# Hidden files, and what editors and merges leave behind.
_NO_SOURCE = re.compile(r"[.#].*|.*(~|\.(bak|orig|rej|swp|tmp))")


@contextmanager
def only_builder(root: Path) -> Iterator[None]:
    """Builds share the trees, so a second one waits."""
    (root / "build").mkdir(exist_ok=True)
    with (root / "build/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def source_files(root: Path, backend: str) -> dict[str, str]:
    """The sha256 of each, by its path in the checkout."""
    patterns = (*_SHARED, *toolchain(backend).SOURCES)
    return {
        path.relative_to(root).as_posix(): sha256_of(path)
        for path in sorted({path for pattern in patterns for path in root.glob(pattern)})
        if path.is_file() and not _NO_SOURCE.fullmatch(path.name)
    }


def source_hash(root: Path, backend: str) -> str:
    digest = hashlib.sha256()
    for name, sha256 in source_files(root, backend).items():
        digest.update(os.fsencode(name) + b"\0" + bytes.fromhex(sha256))
    return digest.hexdigest()


def settings_hash(recipe: Recipe) -> str:
    """Covers all that decides a target's files but its sources and the Python ABI."""
    return _digest([asdict(recipe), _compiler_settings()])


def cmake_tree(root: Path, name: str, recipe: Recipe | None = None) -> Path:
    """It is emptied if it was configured with other settings."""
    # What CMake reads once and then keeps in its cache.
    cached = [str(root), sys.prefix, sys.version, *_compiler_settings()]
    settings = _digest([asdict(recipe), cached] if recipe else cached)
    path = root / "build" / name
    stamp = path / "kernelproof.settings"
    if not stamp.is_file() or stamp.read_text() != settings:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        stamp.write_text(settings)
    return path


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


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
