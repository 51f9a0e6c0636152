"""Notes all that a worker loads, reads and starts, in the state that it had at that moment."""

# ruff: noqa: PTH100, PTH118 (it sees thousands of paths, and Path is slow)

import contextlib
import ctypes
import functools
import glob
import importlib.util
import json
import os
import pathlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from stat import S_ISREG
from types import CodeType, FrameType
from typing import Any

from kernelproof.files import is_installed
from kernelproof.prebuilt.host import loaded_from
from kernelproof.verify.reuse import mentions, traces
from kernelproof.verify.reuse.traces import ABSENT, UNKNOWN, Batch, Trace, stamp_of, status_of

_NO_FILES = ("/proc/", "/sys/", "/dev/fd/")
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_PASSING_ON = (__name__, "genericpath", "posixpath", "pathlib")
_ASKING = ("get", "getenv", "setdefault", "__contains__")


class Tracer:
    """A process has one, for good: an audit hook cannot be removed."""

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self._search_path = list(sys.path)
        self._known: set[Trace] = set()
        self._fresh: list[Trace] = []
        self._stamps: dict[str, str] = {}  # of each file, when it was last looked at
        self._in_use: dict[str, str] = {}  # the same, of those that this case looked at
        self._libraries: set[bytes] = set()
        self._written: set[str] = set()
        self._ignored: set[str] = set()
        self._private: tuple[str, ...] = _NO_FILES
        self._thread = threading.local()
        self._since = time.time_ns()
        self._listeners: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "import": lambda _, file, *__: self._on_load(file),
            "ctypes.dlopen": self._on_load,
            "subprocess.Popen": self._on_command,
            "os.posix_spawn": lambda path, words, env: self._on_command(path, words, None, env),
            "os.system": lambda line: self._on_command("sh", ["sh", "-c", line], None, None),
            "glob.glob": lambda pattern, _: self._on_glob(pattern),
            "pathlib.Path.glob": lambda folder, pattern: self._on_glob(folder / pattern),
            "pathlib.Path.rglob": lambda folder, pattern: self._on_glob(folder / "**" / pattern),
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "tempfile.mkstemp": self.ignore,
            "tempfile.mkdtemp": self.ignore_folder,
        }

    def start(self) -> None:
        self._look_late(sys.executable)
        for name, module in list(sys.modules.items()):
            if file := getattr(module, "__file__", None):
                self._look_late(file)
                if "." not in name:
                    self._on_import(name, None)
        listeners = self._listeners

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in listeners:
                self._tell(listeners[event], *arguments)

        sys.addaudithook(hear)
        sys.meta_path.insert(0, self)
        for name in ("stat", "lstat", "access"):
            _watch(name, functools.partial(self._tell, self._on_stat))
        _watch_variables(lambda n: self.add(Trace("variable", n, self._variable_state(n))))

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Finds nothing. A new file may hide a module, or supply one that was missing."""
        self._tell(self._on_import, name, path)

    def ignore(self, file: str | Path) -> None:
        self._ignored.add(_absolute(file))

    def ignore_folder(self, folder: str | Path) -> None:
        alive = [*filter(os.path.isdir, self._private), *_NO_FILES]
        self._private = (*dict.fromkeys(alive), _absolute(folder) + os.sep)

    def note_file(self, file: Path) -> None:
        """For one that native code is about to read."""
        self._tell(self._look, file)

    def add(self, trace: Trace) -> None:
        if trace not in self._known:
            self._known.add(trace)
            self._fresh.append(trace)

    def new_batches(self) -> list[Batch]:
        """Since it was last asked."""
        now = time.time_ns()
        self._tell(self._settle)
        fresh, self._fresh, self._since = self._fresh, [], now
        # What the worker made and removed again came from code that has its own traces.
        gone = {path for _, path, _ in fresh if path in self._written and not os.path.exists(path)}
        fresh = [trace for trace in fresh if trace.name not in gone]
        return [Batch.of(fresh)] if fresh else []

    def _tell(self, listener: Callable[..., None], *arguments: Any) -> None:
        if getattr(self._thread, "is_busy", False):  # the tracer's own reading
            return
        self._thread.is_busy = True
        try:
            listener(*arguments)
        except Exception as error:  # it must cost a later run some time, and not fail the kernel
            self.add(Trace("subject", f"code that could not be traced ({error!r})", UNKNOWN))
        finally:
            self._thread.is_busy = False

    def _settle(self) -> None:
        # By the names under which the loader found them: a link may be pointed at another version.
        loaded = {name for name in loaded_from(ctypes.pythonapi) if b"/" in name}
        for library in loaded - self._libraries:
            self._look_late(os.fsdecode(library))
        self._libraries = loaded
        in_use, self._in_use = self._in_use, {}
        for path, stamp in in_use.items():
            if path not in self._written and stamp_of(status_of(path)) != stamp:
                self.add(Trace("file", path, UNKNOWN))  # either version may have been read

    def _look(self, file: Any) -> None:
        """Before the file is used."""
        path = _absolute(file)
        if path in self._ignored or path.startswith(self._private):
            return
        status = status_of(path)
        if status and not S_ISREG(status.st_mode):
            return
        stamp = stamp_of(status)
        self._in_use.setdefault(path, stamp)
        if self._stamps.get(path) != stamp:
            self.add(Trace("file", path, traces.file_state(path, status) if status else ABSENT))
            self._stamps[path] = "" if status and traces.is_recent(status) else stamp

    def _look_late(self, file: str) -> None:
        """After it was loaded unseen, at some time since the last case."""
        if (path := _absolute(file)) in self._stamps:
            return
        self._look(path)
        if path in self._stamps and path not in self._written:
            status = status_of(path)
            if status is None or status.st_ctime_ns >= self._since:
                self.add(Trace("file", path, UNKNOWN))

    def _on_open(self, file: Any, _: object, flags: int) -> None:
        if isinstance(file, int):
            return
        path = _absolute(file)
        if path.endswith(".pyc"):  # it stands for its source, which may never be opened
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            self._written.add(path)
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC:
            self._look(path)
            if path.endswith(mentions.C_SUFFIXES):
                for included in mentions.Search().source(Path(path)):
                    self._look(included)

    def _on_load(self, library: Any) -> None:
        if library and "/" in os.fsdecode(library):  # else the loader's list will name it
            self._look(library)

    def _on_command(self, program: Any, words: Any, folder: Any, environment: Any) -> None:
        words = [words] if isinstance(words, str | bytes | os.PathLike) else words
        search = mentions.Search(Path(_absolute(folder or ".")), environment)
        for file in search.command([*map(os.fsdecode, [program, *words[1:]])]):
            self._look(file)
        self._written.update(map(_absolute, search.outputs))

    def _on_glob(self, pattern: Any) -> None:
        if not (pattern := _absolute(pattern)).startswith(self._private):
            self.add(Trace("glob", pattern, traces.glob_state(pattern)))

    def _on_stat(self, path: str) -> None:
        """Code asks for a source's age to decide whether to compile it again, and whether a file
        is there to decide whether to read it."""
        if path.endswith(mentions.C_SUFFIXES):
            self._on_open(path, None, os.O_RDONLY)
        elif _user_asks() and _absolute(path) not in self._written:
            self._on_glob(glob.escape(_absolute(path)))

    def _on_listing(self, folder: Any) -> None:
        if not isinstance(folder, int) and _user_asks():
            self._on_glob(os.path.join(glob.escape(_absolute(folder or ".")), "*"))

    def _on_import(self, name: str, path: Sequence[str] | None) -> None:
        after = None
        if path is None:  # the folders that the code added to the path, and where
            own = self._search_path
            last = max((n for n, folder in enumerate(sys.path) if folder in own), default=0)
            before, after = (self._added(part) for part in (sys.path[:last], sys.path[last:]))
            folders = [*before, *own, *after]
        else:
            folders = before = self._added(path)
            if name.startswith("kernelproof.") or all(is_installed(f"{f}/") for f in folders):
                return
        tail = name.rpartition(".")[2]
        query = json.dumps([tail, before, after])
        self.add(Trace("module", query, traces.module_state(tail, folders)))

    def _added(self, folders: Iterable[Any]) -> list[str]:
        added = (_absolute(folder) for folder in folders if folder not in self._search_path)
        return [folder for folder in added if not f"{folder}/".startswith(self._private)]

    def _variable_state(self, name: str) -> str:
        return traces.digest(self.environment.get(name))


def _watch(name: str, note: Callable[[str], None]) -> None:
    """For a function of `os` that raises no audit event. `os.path` and `pathlib` go through it."""
    ask = getattr(os, name)

    @functools.wraps(ask)
    def watched(path: Any, *more: Any, **options: Any) -> Any:
        if isinstance(path, str | bytes | os.PathLike) and options.get("dir_fd") is None:
            note(os.fsdecode(path))
        return ask(path, *more, **options)

    for abilities in (
        *(os.supports_fd, os.supports_dir_fd),
        *(os.supports_follow_symlinks, os.supports_effective_ids),
    ):
        if ask in abilities:
            abilities.add(watched)
    setattr(os, name, watched)
    if accessor := getattr(pathlib, "_NormalAccessor", None):  # Python 3.10 keeps its own copy
        setattr(accessor, name, staticmethod(watched))


def _user_asks() -> bool:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_PASSING_ON):
        frame = frame.f_back
    return _is_users(frame)


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not (file.startswith(("<frozen", _PACKAGE)) or is_installed(file))


def _watch_variables(note: Callable[[str], None]) -> None:
    """Sees which ones a user's own code asks for. Copying them all is not asking: many change with
    every run."""
    kind: Any = type(os.environ)
    get_item, keys = kind.__getitem__, kind.keys
    copying: set[tuple[CodeType, int]] = set()

    def watched_keys(self: Any) -> Any:
        caller = sys._getframe(1)
        copying.add((caller.f_code, caller.f_lasti))
        return keys(self)

    def watched_item(self: Any, name: str | bytes) -> Any:
        caller = sys._getframe(1)
        while caller.f_back and caller.f_code.co_name in _ASKING and not _is_users(caller):
            caller = caller.f_back
        if _is_users(caller) and (caller.f_code, caller.f_lasti) not in copying:
            note(os.fsdecode(name))
        return get_item(self, name)

    kind.__getitem__, kind.keys = watched_item, watched_keys


def _absolute(path: Any) -> str:
    """Keeps `..`, which leads elsewhere after a link."""
    text = os.fsdecode(path)
    return os.path.join(Path.cwd(), text) if ".." in text else os.path.abspath(text)
