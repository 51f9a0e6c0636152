"""A worker's private folder. A case that needs files makes a fresh folder in it."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from kernelproof.errors import UsageError


class Scratch:
    def __init__(self) -> None:
        try:
            self.path = Path(tempfile.mkdtemp(prefix="kernelproof-"))
        except OSError as error:
            raise UsageError(
                f"cannot make a temporary folder: {error.strerror}. Make room, or set TMPDIR."
            ) from error

    def keep(self, case_name: str, parent: Path) -> Path | None:
        """Moves the last case's folder, if it made one, to a new folder in `parent`."""
        files = [*self.path.glob("*/*"), *self.path.glob("run.sh")]
        if not files:
            return None
        try:
            parent.mkdir(parents=True, exist_ok=True)
            prefix = re.sub(r"[^\w.]+", "-", case_name)[:150] + "-"
            kept = Path(tempfile.mkdtemp(prefix=prefix, dir=parent.absolute()))
            for file in files:
                shutil.move(file, kept)
        except OSError as error:
            raise UsageError(f"cannot keep a failing case in {parent}: {error}") from error
        return kept

    def clear(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            for entry in self.path.iterdir():
                shutil.rmtree(entry, ignore_errors=True) if entry.is_dir() else entry.unlink()

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
