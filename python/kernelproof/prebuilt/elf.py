"""What is asked of a 64-bit little-endian ELF file on the host's side."""

import mmap
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAGIC = b"\x7fELF"
NVIDIA, AMD = 190, 224  # machines
_NEEDED = 1

Image = bytes | mmap.mmap


class Elf:
    """What is damaged, or is no ELF file, has no machine or no sections."""

    def __init__(self, image: Image, start: int = 0) -> None:
        self.image = image
        header = image[start : start + 64] if image[start : start + 4] == MAGIC else b""
        fields = struct.unpack("<18xH20xQI8xHH", header.ljust(64, b"\0"))
        self.machine, self._table, self.flags, self._count, self._names = fields

    @classmethod
    def at(cls, path: Path | str) -> "Elf":
        with Path(path).open("rb") as file:
            return cls(file.read(1) and mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))

    def embedded(self) -> list["Elf"]:
        """This one, and those that a program or a bundle carries. Only their headers are read."""
        return [Elf(self.image, it.start()) for it in re.finditer(MAGIC + b"\2\1\1", self.image)]

    def strings(self, names: Iterable[str]) -> list[str]:
        """Those that it holds, as what it links to, loads, defines or prints."""
        return [name for name in names if self.image.find(f"{name}\0".encode()) >= 0]

    def sections(self) -> dict[str, slice]:
        with suppress(struct.error, IndexError):
            table = self.image[self._table : self._table + 64 * self._count]
            rows = [*struct.iter_unpack("<I20xQQ24x", table)]
            names = rows[self._names][1]
            return {self._string(names + name): slice(at, at + size) for name, at, size in rows}
        return {}

    def needs(self) -> dict[str, set[str]]:
        """The libraries that it links to, each with the symbol versions that it takes."""
        sections, none = self.sections(), slice(0, 0)
        dynamic = self.image[sections.get(".dynamic", none)]
        versions = self.image[sections.get(".gnu.version_r", none)]
        names = sections.get(".dynstr", none).start
        linked = (name for tag, name in struct.iter_unpack("<QQ", dynamic) if tag == _NEEDED)
        needs: dict[str, set[str]] = {self._string(names + name): set() for name in linked}
        while versions:
            count, library, at, following = struct.unpack_from("<2xHIII", versions)
            for _ in range(count):
                name, step = struct.unpack_from("<8xII", versions, at)
                needs[self._string(names + library)].add(self._string(names + name))
                at += step
            versions = versions[following or len(versions) :]
        return needs

    def _string(self, start: int) -> str:
        return self.image[start : start + 4096].partition(b"\0")[0].decode(errors="replace")
