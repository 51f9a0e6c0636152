"""Places to write: never in the source, never over anything, and visible only when complete."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelproof.errors import UsageError


def is_inside(path: Path, folder: Path) -> bool:
    """A link in the folder counts, wherever it leads."""
    return any(_real(place).is_relative_to(_real(folder)) for place in (path, path.parent))


def check_outside(path: Path, sources: Iterable[Path]) -> None:
    for source in sources:
        if is_inside(path, source):
            raise UsageError(f"{path} is inside the source {source}, which is never written to")


def check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and is never overwritten: choose another name")


@contextmanager
def new_folder(path: Path, size: int) -> Iterator[Path]:
    """A folder to fill with `size` bytes. It takes its name on success, and vanishes otherwise."""
    check_new(path)
    partial = _partial(path)
    try:
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        if (free := shutil.disk_usage(nearest).free) < size:
            raise UsageError(
                f"not enough disk space for {path}: it needs {size:,} bytes, and {free:,} are free"
            )
        partial.mkdir(parents=True)
        yield partial
        check_new(path)
        partial.rename(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def replace_text(path: Path, text: str) -> None:
    try:
        if path.exists() and not path.is_file():  # a pipe or a terminal
            path.write_text(text)
            return
        real = _real(path)
        real.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial(real)
        try:
            partial.write_text(text)
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.partial-{secrets.token_hex(4)}")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it tolerates a loop of links
