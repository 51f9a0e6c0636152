"""Places to write: never in the source, never over anything, and visible only when complete."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, real_path, write_whole
from kernelproof.pad.files import dump_json
from kernelproof.partial import clear_abandoned, flush_names, flush_to_disk, hidden_beside


def is_inside(path: Path, folder: Path) -> bool:
    """A link in the folder counts, wherever it leads."""
    return any(real_path(place).is_relative_to(real_path(folder)) for place in (path, path.parent))


def check_outputs(out: Path | None, json: Path | None, sources: Iterable[Path]) -> None:
    """Before the work."""
    for path, source in itertools.product(filter(None, [out, json]), sources):
        if is_inside(path, source):
            raise UsageError(f"{path} is inside the source {source}, which is never written to")
    if out:
        check_new(out)
    if json:
        if out and real_path(out).is_relative_to(real_path(json)):
            raise UsageError(f"--json names {json}, which --out would make a folder")
        check_writable(json)


def save_plan(plan: object, json: Path, out: Path | None) -> None:
    if out and is_inside(json, out):
        check_new(json)
    write_whole(json, dump_json(plan))


def check_new(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists, and is never overwritten: choose another name")


@contextmanager
def new_folder(path: Path, size: int, sync: bool, say: Callable[[str], None]) -> Iterator[Path]:
    """A folder to fill with `size` bytes. It takes its name on success, and vanishes otherwise."""
    try:
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        for other in clear_abandoned(real_path(path).parent):  # first, as that may make room
            say(f"Left alone, as another run may be writing it: {other}")
        if (free := shutil.disk_usage(nearest).free) < size:
            raise UsageError(
                f"not enough disk space for {path}: it needs {size:,} bytes, and {free:,} are free"
            )
        with hidden_beside(path) as (partial, place):
            partial.mkdir()
            yield partial
            if sync:
                flush_to_disk(partial)
            check_new(place)
            partial.rename(place)
            if sync:
                flush_names(place.parent)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error}") from error
