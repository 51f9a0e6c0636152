"""Users' files: writing one whole or not at all, and importing one."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
import zlib
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelproof.access import keep_access
from kernelproof.errors import UsageError, trying_to
from kernelproof.partial import flush_names, flush_to_disk, hidden_beside

_USERS_MODULE = "_kernelproof_file_"
_SYSTEM_FOLDERS = (
    sysconfig.get_path("stdlib") + os.sep,
    *("/bin/", "/lib/", "/lib64/", "/usr/bin/", "/usr/lib/", "/usr/lib64/", "/usr/include/"),
    *("/usr/local/cuda", "/usr/local/Ascend/", "/usr/local/corex", "/opt/rocm"),
)
SETTLING_NS = 2 * 10**9  # the coarsest step of a file system's clock


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it tolerates a loop of links


def write_whole(path: Path, content: str | bytes) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with trying_to(f"write {path}"):
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(data)
            return
        with hidden_beside(path) as (partial, place):
            partial.write_bytes(data)
            keep_access(place, partial)
            flush_to_disk(partial)
            partial.replace(place)
            flush_names(place.parent)


def check_writable(path: Path) -> None:
    """Refuses a path before the work whose result would go there."""
    with trying_to(f"write {path}"):
        nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
    if path.is_dir():
        raise UsageError(f"cannot write {path}: it is a folder")
    if nearest != path and not nearest.is_dir():
        raise UsageError(f"cannot write {path}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"cannot write {path}: no permission for {nearest}")


def import_file(path: Path) -> ModuleType:
    """Runs a Python file once. It may import its neighbours, and its name shadows no module."""
    path = path.absolute()
    name = module_name(path)
    if name not in sys.modules:
        distrust_stale_bytecode()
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


def module_name(path: Path) -> str:
    return f"{_USERS_MODULE}{zlib.crc32(os.fsencode(path)):08x}"


def is_users_module(names: dict[str, object]) -> bool:
    return str(names.get("__name__")).startswith(_USERS_MODULE)


def is_installed(path: str) -> bool:
    """Whether an installer put it there, and not an editor."""
    return (
        path.startswith(_SYSTEM_FOLDERS) or "/site-packages/" in path or "/dist-packages/" in path
    )


@functools.cache
def distrust_stale_bytecode() -> None:
    """Python's own check misses an edit that keeps a file's size and its second of modification."""
    loader: Any = importlib.machinery.SourceFileLoader
    read = loader.get_data

    def get_data(self: importlib.machinery.SourceFileLoader, path: str) -> bytes:
        if path != self.path and str(path).endswith(".pyc") and not is_installed(str(self.path)):
            changed, cached = Path(self.path).stat().st_ctime_ns, Path(path).stat().st_mtime_ns
            if cached < changed + SETTLING_NS:
                raise OSError  # as if there were none, so it is compiled and cached anew
        return bytes(read(self, path))

    loader.get_data = get_data


class _SourceOnly(importlib.machinery.SourceFileLoader):
    """Neither reads nor leaves cached bytecode."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError
