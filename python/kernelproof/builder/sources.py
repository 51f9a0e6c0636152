"""The hash that says whether a staged target still matches its sources."""

import hashlib
import os
from pathlib import Path

from kernelproof.builder.toolchains import toolchain
from kernelproof.prebuilt.manifest import sha256_of

_SHARED = ("CMakeLists.txt", "cmake/manifest.cmake")
_SUFFIXES = {".txt", ".cmake", ".map", ".h", ".cpp", ".cu", ".cuh", ".hip", ".inc", ".in", ".def"}


def source_files(root: Path, backend: str) -> dict[str, str]:
    """The sha256 of each, by its path in the checkout."""
    patterns = (*_SHARED, *toolchain(backend).SOURCES)
    return {
        path.relative_to(root).as_posix(): sha256_of(path)
        for path in sorted({path for pattern in patterns for path in root.glob(pattern)})
        if path.suffix in _SUFFIXES and path.is_file()  # not an editor's swap files
    }


def source_hash(root: Path, backend: str) -> str:
    digest = hashlib.sha256()
    for name, sha256 in source_files(root, backend).items():
        digest.update(os.fsencode(name) + b"\0" + bytes.fromhex(sha256))
    return digest.hexdigest()
