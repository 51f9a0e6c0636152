"""Users' files: writing one whole or not at all, and importing one."""

import importlib.machinery
import importlib.util
import os
import sys
import zlib
from pathlib import Path
from types import ModuleType

from kernelproof.access import keep_access
from kernelproof.errors import UsageError
from kernelproof.partial import flush_names, flush_to_disk, hidden_beside

_USERS_MODULE = "_kernelproof_file_"


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it tolerates a loop of links


def write_whole(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(data)
            return
        with hidden_beside(path) as (partial, place):
            partial.write_bytes(data)
            keep_access(place, partial)
            flush_to_disk(partial)
            partial.replace(place)
            flush_names(place.parent)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def check_writable(path: Path) -> None:
    """Refuses a path before the work whose result would go there."""
    try:
        nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if nearest != path and not nearest.is_dir():
        raise UsageError(f"cannot write {path}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write {path}: no permission for {nearest}")


def import_file(path: Path) -> ModuleType:
    """Runs a Python file once. It may import its neighbours, and its name shadows no module."""
    path = path.absolute()
    name = f"{_USERS_MODULE}{zlib.crc32(os.fsencode(path)):08x}"
    if name not in sys.modules:
        loader = _SourceOnly(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def is_users_module(names: dict[str, object]) -> bool:
    return str(names.get("__name__")).startswith(_USERS_MODULE)


class _SourceOnly(importlib.machinery.SourceFileLoader):
    """Cached bytecode would hide an edit that keeps the file's size, made within a second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError
