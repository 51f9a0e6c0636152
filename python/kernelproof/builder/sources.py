"""The hash that says whether a staged target still matches its sources."""

import hashlib
import os
import re
from pathlib import Path

from kernelproof.builder.toolchains import toolchain
from kernelproof.prebuilt.manifest import sha256_of

_SHARED = ("CMakeLists.txt", "cmake/manifest.cmake")
# Hidden files, and what editors and merges leave behind.
_NO_SOURCE = re.compile(r"[.#].*|.*(~|\.(bak|orig|rej|swp|tmp))")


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
