"""The files that a command may use, as far as its words and their contents tell.

Another process cannot be watched from within. Naming a file too many costs only a repeated case.
"""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from os.path import isfile
from pathlib import Path

from kernelproof.files import is_installed

C_SUFFIXES = tuple(f".{it}" for it in "c cc cpp cxx cu hip cl h hh hpp cuh inc inl".split())  # noqa: SIM905
_SCRIPT_SUFFIXES = (".sh", ".bash", ".mk", ".ninja", ".cmake")
_CODE_SUFFIXES = (
    *C_SUFFIXES,
    *_SCRIPT_SUFFIXES,
    *(".py", ".so", ".o", ".a", ".s", ".ptx", ".cubin", ".fatbin", ".hsaco"),
)
_RECIPES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "ninja": ("build.ninja",),
    "cmake": ("CMakeLists.txt",),
}
_LONGEST_TEXT = 4 << 20
_WORD = re.compile(r"[\w./+@-]+")
_QUOTED = re.compile(r"""(["'])([^"'\n]* [^"'\n]*)\1""")
_SOURCED = re.compile(r"(?:^|[\s;])(?:\.|source)\s+(\S+)")
_INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">\n]+)', re.MULTILINE)
_IMPORT = re.compile(r"\bfrom\s+([\w.]+)\s+import\s+\(?([\w, ]*)|\bimport\s+([\w., ]+)")


class Search:
    """Yields each file before it reads it, so that the caller sees it first."""

    def __init__(self, folder: Path = Path(), environment: Mapping[str, str] | None = None) -> None:
        self.outputs: set[Path] = set()  # what the command is told to write
        self._folder = folder
        self._environment = os.environ if environment is None else environment
        self._includes: list[Path] = []
        self._seen: set[Path] = set()

    def command(self, words: Sequence[str]) -> Iterator[Path]:
        self._take_options(words)
        yield from self._program(words[0])
        for before, word in zip(words, words[1:], strict=False):  # noqa: RUF007
            if before == "-c" and not isfile(self._folder / word):
                yield from self._script(word, self._folder)
                yield from self._imports(word, self._folder)
            elif before == "-m":
                yield from self._imports(f"import {word}", self._folder)
            elif isfile(file := self._folder / word.lstrip("@").rpartition("=")[2]):
                yield from self.source(file)

    def source(self, file: Path, is_script: bool = False) -> Iterator[Path]:
        """The file, and all that it names in turn."""
        if file in self.outputs or (real := Path(os.path.realpath(file))) in self._seen:
            return
        self._seen.add(real)
        yield file
        if is_installed(str(real)) or not (data := _start_of(file)):
            return
        if data.startswith(b"\x7fELF"):
            folders = self._environment.get("LD_LIBRARY_PATH", "")
            yield from _libraries(file, file.stat().st_ctime_ns, folders, self._folder.absolute())
            return
        text = data.decode(errors="replace")
        interpreter = text.partition("\n")[0] if text.startswith("#!") else ""
        if file.suffix in C_SUFFIXES:
            yield from self._headers(text, file.parent)
        elif is_script or interpreter or file.suffix in (*_SCRIPT_SUFFIXES, ".py"):
            yield from self._script(text, file.parent)
            if file.suffix == ".py" or "python" in interpreter:
                yield from self._imports(text, real.parent)

    def _take_options(self, words: Sequence[str]) -> None:
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word in ("-o", "-MF"):
                self.outputs.add(self._folder / following)
            elif word in ("-I", "-isystem", "-iquote", "-C"):
                self._includes.append(self._folder / following)
            elif word.startswith("-I"):
                self._includes.append(self._folder / word[2:])

    def _program(self, word: str) -> Iterator[Path]:
        found = word if "/" in word else shutil.which(word, path=self._environment.get("PATH"))
        if found:
            yield from self.source(self._folder / found)
        for name in _RECIPES.get(Path(word).name, ()):
            for folder in (self._folder, *self._includes):
                if isfile(folder / name):
                    yield from self.source(folder / name, is_script=True)

    def _script(self, text: str, home: Path) -> Iterator[Path]:
        """Only code counts: a script's other files may be its logs and its results."""
        words = _WORD.findall(text)
        self._take_options(words)
        sourced = {word for line in _SOURCED.findall(text) for word in _WORD.findall(line)}
        for word in dict.fromkeys([*words, *(quoted for _, quoted in _QUOTED.findall(text))]):
            # A path that follows a variable may start in the script's own folder.
            for file in filter(isfile, {self._folder / word, home / word.lstrip("/")}):
                if word in sourced or file.suffix in _CODE_SUFFIXES or os.access(file, os.X_OK):
                    yield from self.source(file, word in sourced)
            if "/" not in word:
                yield from self._program(word)

    def _headers(self, text: str, home: Path) -> Iterator[Path]:
        for mark, name in _INCLUDE.findall(text):
            for folder in [home] * (mark == '"') + self._includes:
                yield from self.source(folder / name)  # one that is absent may appear
                if isfile(folder / name):
                    break

    def _imports(self, text: str, home: Path) -> Iterator[Path]:
        paths = filter(None, self._environment.get("PYTHONPATH", "").split(os.pathsep))
        roots = [home, *home.parents[:2], *(self._folder / path for path in paths)]
        for package, members, modules in _IMPORT.findall(text):
            for name in re.findall(r"[\w.]+", members or modules):
                parts = [part for part in f"{package}.{name}".split(".") if part]
                for root in roots:
                    for count in range(1, len(parts) + 1):
                        stem = root.joinpath(*parts[:count])
                        for file in filter(isfile, (Path(f"{stem}.py"), stem / "__init__.py")):
                            yield from self.source(file)


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            start = opened.read(4)
            return start if start == b"\x7fELF" else start + opened.read(_LONGEST_TEXT)
    except OSError:
        return b""


@functools.lru_cache(maxsize=256)
def _libraries(program: Path, version: int, folders: str, start: Path) -> list[Path]:
    """Those that the loader would bring in."""
    listed = subprocess.run(
        ["ldd", program],
        cwd=start,
        env={"PATH": os.environ.get("PATH", os.defpath), "LD_LIBRARY_PATH": folders},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    ).stdout
    found = re.findall(rb"^\s*(?:\S+ => )?(.*/.*) \(0x", listed, re.MULTILINE)
    return [start / os.fsdecode(path) for path in found]
