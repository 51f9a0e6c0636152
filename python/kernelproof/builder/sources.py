"""The hash that says whether a staged target still matches its sources."""

import hashlib
from pathlib import Path

from kernelproof.builder.toolchains import toolchain

_SHARED = ("CMakeLists.txt", "cmake/manifest.cmake")
_SUFFIXES = {".txt", ".cmake", ".map", ".h", ".cpp", ".cu", ".cuh", ".hip", ".inc", ".in", ".def"}


def source_hash(root: Path, backend: str) -> str:
    patterns = (*_SHARED, *toolchain(backend).SOURCES)
    digest = hashlib.sha256()
    for path in sorted({path for pattern in patterns for path in root.glob(pattern)}):
        if path.suffix in _SUFFIXES and path.is_file():  # not an editor's swap files
            digest.update(path.relative_to(root).as_posix().encode() + b"\0")
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
