"""Reports and the like: replaced whole, on the disk, and as private as they were."""

import os
import subprocess
import sys
from pathlib import Path

from disk import inodes, is_open_to_others, mode, umask, watch_flushes
from kernelproof.files import write_whole


def test_the_data_is_flushed_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path = tmp_path / "reports/cpu.json"
    before, after = watch_flushes(monkeypatch, path.exists)
    write_whole(path, "[]")
    assert inodes(path, tmp_path) <= before
    assert inodes(path.parent) <= after


def test_a_private_file_is_never_open_to_others(tmp_path, monkeypatch):
    path, write_bytes, exposed = tmp_path / "report", Path.write_bytes, []
    path.touch(0o600)

    def look(file, data):
        write_bytes(file, data)
        exposed.append(is_open_to_others(file, tmp_path))

    monkeypatch.setattr(Path, "write_bytes", look)
    with umask(0o022):
        write_whole(path, "private")
        write_whole(tmp_path / "new", "public")
    assert not exposed[0]
    assert (mode(path), mode(tmp_path / "new")) == (0o600, 0o644)


def test_what_a_killed_writer_left_is_cleared(tmp_path):
    script = (
        "import os, pathlib; from kernelproof.files import write_whole\n"
        "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)\n"
        f"write_whole(pathlib.Path({os.fspath(tmp_path)!r}, 'report'), 'first')"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -9
    assert list(tmp_path.iterdir())
    write_whole(tmp_path / "report", "second")
    assert list(tmp_path.iterdir()) == [tmp_path / "report"]
