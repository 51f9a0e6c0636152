"""Open a checkpoint's files, and say what is wrong with one that cannot be used."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from kernelproof.errors import UsageError, trying_to

MAX_JSON_BYTES = 100_000_000  # the safetensors library's limit for a header
_LFS_SIGNATURE = b"version https://git-lfs"


@contextmanager
def open_source(path: Path) -> Iterator[BinaryIO]:
    """Open a regular file that holds its real content."""
    with trying_to(f"read {path}"):
        if not path.is_file():
            raise UsageError(f"{path} {_why_no_file(path)}")
        with path.open("rb") as file:
            if file.read(len(_LFS_SIGNATURE)) == _LFS_SIGNATURE:
                raise UsageError(
                    f"{path} is a Git LFS pointer, not the file itself: run `git lfs pull` there"
                )
            file.seek(0)
            yield file


def read_json(path: Path) -> dict[str, Any]:
    with open_source(path) as file:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise UsageError(f"{path} is over the limit of 100 MB")
        return parse_object(file.read(), str(path))


def parse_object(text: bytes, where: str) -> dict[str, Any]:
    """Parse a JSON object. Given bytes, `json` sees to byte-order marks and UTF-16."""

    def without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            for key, value in pairs:
                if found[key] is not value and found[key] != value:
                    raise UsageError(f"{where} gives {key!r} twice, with different values")
        return found

    try:
        value = json.loads(text, object_pairs_hook=without_conflicts)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{where} is not a JSON object")
    return value


def dump_json(value: object) -> str:
    return json.dumps(value, indent=2) + "\n"


def _why_no_file(path: Path) -> str:
    if path.exists():
        return "is not a regular file"
    if path.is_symlink():
        return f"links to {path.readlink()}, which is missing: download it again"
    return "is missing"
