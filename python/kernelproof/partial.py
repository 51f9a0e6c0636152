"""Where a file or a folder is written before it takes its name, and how it gets to the disk."""

import errno
import fcntl
import os
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_NAMES = ".*.partial-" + "[0-9a-f]" * 8
_CLAIM = "kernelproof.lock"  # names the writer's host, and is locked while the writer lives


@contextmanager
def hidden_beside(path: Path) -> Iterator[tuple[Path, Path]]:
    """An unused name on `path`'s file system, and the place that `path` leads to.

    The name is in a folder that no other user can enter. Whatever has it at the end is removed.
    """
    place = Path(os.path.realpath(path))
    _make_folder(place.parent)
    clear_abandoned(place.parent)
    holder = place.with_name(f".{place.name[:40]}.partial-{secrets.token_hex(4)}")
    try:
        holder.mkdir(0o700)
        with (holder / _CLAIM).open("xb", buffering=0) as claim:
            with suppress(OSError):  # where there are no locks, no other run will clear it
                fcntl.flock(claim, fcntl.LOCK_EX)
                claim.write(b"\n".join(_names_of_this_host()))
                os.fsync(claim.fileno())
            try:
                yield holder / "new", place
            finally:
                _empty(holder)
    finally:
        shutil.rmtree(holder, ignore_errors=True)


def clear_abandoned(folder: Path) -> list[Path]:
    """Removes what this user's killed runs left there. Returns the partial folders that stay."""
    staying = []
    with suppress(OSError):
        for holder in sorted(folder.glob(_NAMES)):
            with suppress(OSError):
                if _is_abandoned(holder):
                    _empty(holder)
                    shutil.rmtree(holder)
                    continue
            staying.append(holder)
    return staying


def _is_abandoned(holder: Path) -> bool:
    if holder.is_symlink() or holder.stat().st_uid != os.geteuid():
        return False
    with (holder / _CLAIM).open("r+b", buffering=0) as claim:
        # A shared file system may not show one host the locks of another.
        if set(claim.read(1024).splitlines()).isdisjoint(_names_of_this_host()):
            return False
        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    return True


def _names_of_this_host() -> list[bytes]:
    """The first outlasts a restart, and the second is the same in each of its containers."""
    names = [os.fsencode(socket.gethostname())]
    with suppress(OSError):
        names.append(Path("/proc/sys/kernel/random/boot_id").read_bytes().strip())
    return names


def _empty(holder: Path) -> None:
    """The claim stays, so that a removal that is cut short can be taken up again."""
    for entry in holder.glob("*"):
        if entry.name != _CLAIM:
            shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):
                entry.unlink()


def _make_folder(folder: Path) -> None:
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for made in missing:
        flush_names(made.parent)


def flush_to_disk(path: Path) -> None:
    """Before a rename, so that a power cut cannot leave the final name on less than the whole."""
    if path.is_dir():
        for entry in path.iterdir():
            if not entry.is_symlink():
                flush_to_disk(entry)
    _flush(path)


def flush_names(folder: Path) -> None:
    """After a rename in it, which a power cut could otherwise undo."""
    with suppress(PermissionError):  # a folder that may be written to, and not read
        _flush(folder)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # this file system has no such call
            raise
    finally:
        os.close(descriptor)
