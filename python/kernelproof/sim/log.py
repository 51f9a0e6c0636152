"""A file to which the simulators of any number of processes append their records."""

import contextlib
import ctypes
import os
import stat
import tempfile
from pathlib import Path

LOG_VARIABLE, WITNESS_VARIABLE = "KERNELPROOF_SIM_LOG", "KERNELPROOF_SIM_WITNESS"
_CLOSE_ON_EXEC = 1


def nameless_file() -> int:
    """A descriptor. In memory, no full disk and no clearing of TMPDIR can reach the file."""
    with contextlib.suppress(AttributeError):  # conda's Python may lack os.memfd_create
        if (file := ctypes.CDLL(None).memfd_create(b"kernelproof-sim", _CLOSE_ON_EXEC)) >= 0:
            return int(file)
    with tempfile.TemporaryFile() as on_disk:
        return os.dup(on_disk.fileno())


class Log:
    """Other processes reach it through this one's descriptor."""

    def __init__(self) -> None:
        self._file = nameless_file()
        self._taken = 0
        self.path = f"/proc/{Path('/proc/self').readlink()}/fd/{self._file}"

    def close(self) -> None:
        os.close(self._file)

    def take(self) -> str:
        """The whole records since the last call."""
        size, blocks = os.fstat(self._file).st_size, []
        while self._taken < size:
            blocks.append(os.pread(self._file, size - self._taken, self._taken))
            self._taken += len(blocks[-1])
        records, newline, cut_short = b"".join(blocks).rpartition(b"\n")
        self._taken -= len(cut_short)
        return (records + newline).decode(errors="replace")

    @property
    def is_incomplete(self) -> bool:
        """A process that cannot write a record says so by making the file read-only."""
        return not os.fstat(self._file).st_mode & stat.S_IWUSR


def sign_off() -> None:
    """Tells `kernelproof sim` that, until its next launch, killing this process hides nothing."""
    if path := os.environ.get(LOG_VARIABLE):
        with (
            contextlib.suppress(OSError),
            os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "a") as log,
        ):
            if not os.fstat(log.fileno()).st_nlink:  # else the descriptor is another file's by now
                log.write(f"end\t{os.getpid()}\n")
