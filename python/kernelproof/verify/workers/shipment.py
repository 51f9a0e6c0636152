"""Files and folders that go to another host, with the way to name them on either side."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernelproof.errors import UsageError

Packed = dict[Path, tuple[int, bytes]]  # each file's mode and contents


@dataclass(frozen=True)
class Shipment:
    places: Mapping[Path, Path]  # from an absolute path at home to one within `root`
    root: Path = Path()

    def packed(self) -> Packed:
        """Of a folder, the files directly in it."""
        packed = {}
        try:
            for home, place in self.places.items():
                for file in filter(Path.is_file, home.iterdir()) if home.is_dir() else [home]:
                    packed[place / file.relative_to(home)] = file.stat().st_mode, file.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {error.filename}: {error.strerror}") from error
        return packed

    def unpack(self, packed: Packed, root: Path) -> "Shipment":
        try:
            for place, (mode, contents) in packed.items():
                (root / place).parent.mkdir(parents=True, exist_ok=True)
                (root / place).write_bytes(contents)
                (root / place).chmod(mode & 0o700)
        except OSError as error:
            raise UsageError(f"cannot write in {root}: {error.strerror}") from error
        return replace(self, root=root)

    def here(self, home: Path) -> Path:
        return self.root / self.places[home] if home in self.places else home

    def as_at_home(self, command: str) -> str:
        for home in self.places:
            command = command.replace(shlex.quote(str(self.here(home))), shlex.quote(str(home)))
        return command
