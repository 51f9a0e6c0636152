"""A reader finds the old folder or the new one, never a mixture."""

import hashlib
import json
import os
import threading
import zipfile
from dataclasses import asdict
from pathlib import Path

import pytest

from disk import inodes, mode, umask, watch_flushes
from kernelproof.builder import stage as staging
from kernelproof.builder.stage import stage
from kernelproof.errors import BuildError
from kernelproof.prebuilt.manifest import Manifest
from kernelproof.prebuilt.target import Target


@pytest.fixture
def wheel(tmp_path):
    """Makes a wheel whose one file has this name and holds it."""

    def make(name, content=None):
        files = {name: hashlib.sha256(name.encode()).hexdigest()}
        manifest = Manifest(1, "cpu", "", "", "", "", "", "", files, {}, {})
        members = {"manifest.json": json.dumps(asdict(manifest)), name: content or name}
        with zipfile.ZipFile(tmp_path / f"{name}.whl", "w") as archive:
            for member, text in members.items():
                info = zipfile.ZipInfo(f"kernelproof/staged/cpu-toy/{member}")
                info.external_attr = 0o755 << 16
                archive.writestr(info, text)
        return tmp_path / f"{name}.whl"

    return make


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prebuilt/cpu-toy"


def assert_holds(folder, name):
    assert {path.name for path in folder.iterdir()} == {"manifest.json", name}
    assert list(folder.parent.iterdir()) == [folder]
    Target.at(folder).check_files()


def test_the_folder_is_replaced_whole(wheel, folder):
    stage(wheel("old"), folder)
    stage(wheel("new"), folder)
    assert_holds(folder, "new")
    assert os.access(folder / "new", os.X_OK)


def test_the_folder_is_never_absent_or_half_written(wheel, folder):
    wheels = [wheel("a"), wheel("b")]
    stage(wheels[0], folder)
    stager = threading.Thread(target=lambda: [stage(w, folder) for w in wheels * 20])
    stager.start()
    seen = set()
    while stager.is_alive():
        seen.update(Target.at(folder).manifest.files)
    assert seen <= {"a", "b"}
    assert_holds(folder, "b")


def test_a_wheel_that_belies_its_manifest_leaves_the_last_good_folder(wheel, folder):
    stage(wheel("old"), folder)
    with pytest.raises(BuildError, match="truncated or edited"):
        stage(wheel("new", content="ne"), folder)
    assert_holds(folder, "old")


def test_a_file_system_that_cannot_exchange(wheel, folder, monkeypatch):
    monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    stage(wheel("old"), folder)
    stage(wheel("new"), folder)
    assert_holds(folder, "new")

    rename = Path.rename

    def refuse_the_newest(source, destination):
        if (source / "newest").exists():
            raise OSError("the disk is full")
        return rename(source, destination)

    monkeypatch.setattr(Path, "rename", refuse_the_newest)
    with pytest.raises(OSError, match="full"):
        stage(wheel("newest"), folder)
    assert_holds(folder, "new")


def test_someone_elses_folder_is_kept(wheel, folder):
    folder.mkdir(parents=True)
    (folder / "thesis.tex").write_text("years of work")
    with pytest.raises(BuildError, match=r"thesis\.tex is not of this build"):
        stage(wheel("new"), folder)
    assert [path.name for path in folder.parent.rglob("*")] == ["cpu-toy", "thesis.tex"]


def test_a_link_to_a_target_stays_a_link(wheel, folder, tmp_path):
    real = tmp_path / "shared/cpu-toy"
    stage(wheel("old"), real)
    folder.parent.mkdir()
    folder.symlink_to(real)
    stage(wheel("new"), folder)
    assert folder.is_symlink()
    assert_holds(real, "new")


def test_files_and_folder_are_flushed_before_the_swap_and_the_parent_after(
    wheel, folder, monkeypatch
):
    stage(wheel("old"), folder)
    before, after = watch_flushes(monkeypatch, (folder / "new").exists)
    stage(wheel("new"), folder)
    assert inodes(folder, *folder.iterdir()) <= before
    assert inodes(folder.parent) <= after


def test_a_private_folder_stays_private(wheel, folder):
    with umask(0o022):
        stage(wheel("old"), folder)
        folder.chmod(0o700)
        stage(wheel("new"), folder)
    assert mode(folder) == 0o700


def test_ctrl_c_between_two_renames_leaves_the_last_good_folder(wheel, folder, monkeypatch):
    stage(wheel("old"), folder)
    rename = Path.rename

    def interrupt(source, destination):
        if (source / "new").exists():
            raise KeyboardInterrupt
        return rename(source, destination)

    monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    monkeypatch.setattr(Path, "rename", interrupt)
    with pytest.raises(KeyboardInterrupt):
        stage(wheel("new"), folder)
    assert_holds(folder, "old")
