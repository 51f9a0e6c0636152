"""`--out` shows nobody more than the source did, and survives a power cut or a kill."""

import errno
import os
import shutil
import struct
import subprocess
import sys

import pytest

from disk import inodes, is_open_to_others, mode, umask, watch_flushes
from kernelproof.pad import stream
from kernelproof.pad.header import read_header
from pad.checkpoints import INDEX, edit_json, sample, shard


@pytest.fixture
def out(tmp_path):
    with umask(0o022):
        yield tmp_path / "out"


def add(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_each_file_and_folder_keeps_its_mode(model, out, pad, tmp_path):
    drafter = sample(tmp_path / "d", "drafter", num_attention_heads=8, num_key_value_heads=4)
    add(shard(model), "sub/deep/notes", "serve.sh", "LICENSE")
    modes = dict.fromkeys(files_in(model), 0o600)
    modes |= {".": 0o700, "sub": 0o750, "sub/deep": 0o700, "serve.sh": 0o750, "LICENSE": 0o644}
    modes[INDEX] = 0o640
    for name, due in modes.items():
        (model / name).chmod(due)
    drafter.chmod(0o710)
    (drafter / "model.safetensors").chmod(0o600)
    modes |= {"drafter": 0o710, "drafter/model.safetensors": 0o600}

    pad(model, "--tp", 3, "--drafter", drafter, "--out", out)
    assert {name: mode(out / name) for name in modes} == modes


def test_the_umask_narrows_and_the_owner_may_write(model, out, pad):
    (model / "config.json").chmod(0o444)
    model.chmod(0o777)
    with umask(0o027):
        pad(model, "--tp", 3, "--out", out)
    assert (mode(out), mode(out / "config.json")) == (0o750, 0o640)


def test_a_link_gives_the_mode_of_its_file(model, out, pad, tmp_path):
    blob = (model / "model.safetensors").rename(tmp_path / "blob")
    blob.chmod(0o600)
    (model / "model.safetensors").symlink_to(blob)
    pad(model, "--tp", 3, "--out", out)
    assert mode(out / "model.safetensors") == 0o600


def test_what_one_group_may_read_goes_to_no_other(model, out, pad, tmp_path, monkeypatch):
    weights = model / "model.safetensors"
    weights.chmod(0o640)
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {weights.stat().st_gid}
    if not groups:
        pytest.skip("this user has only one group")
    os.chown(weights, -1, min(groups))
    pad(model, "--tp", 3, "--out", out)
    assert (mode(out / weights.name), (out / weights.name).stat().st_gid) == (0o640, min(groups))

    def not_a_member(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", not_a_member)
    pad(model, "--tp", 3, "--out", tmp_path / "other")
    assert mode(tmp_path / "other" / weights.name) == 0o600


def test_a_list_that_admits_one_user_does_not_admit_the_group(model, out, pad):
    entries = [(1, 6, -1), (2, 4, 4321), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(model / "model.safetensors", "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("this file system has no access lists")
    pad(model, "--tp", 3, "--out", out)
    assert os.getxattr(out / "model.safetensors", "system.posix_acl_access") == acl


def test_nothing_can_be_read_while_it_is_written(model, out, pad, tmp_path, monkeypatch):
    original, seen = stream.Stream.pad, {}

    def look(self, *tensor):
        for path in tmp_path.glob(".out*/**/*.*"):
            seen[path.name] = is_open_to_others(path, tmp_path)
        original(self, *tensor)

    monkeypatch.setattr(stream.Stream, "pad", look)
    model.chmod(0o700)
    pad(model, "--tp", 3, "--out", out)
    assert "model.safetensors" in seen
    assert not any(seen.values())


def test_hidden_things_stay_behind_at_every_depth_and_are_listed(model, out, pad):
    add(model, ".env", "sub/.env", "sub/a/.ssh/key", "sub/.cache/old.bin", "sub/a/kept")
    (model / "sub/.broken").symlink_to("nowhere")
    said = pad(model, "--tp", 3, "--out", out).out
    assert files_in(out) == {"config.json", "model.safetensors", "sub/a/kept"}
    listed = {line.split(f"{model}/")[1] for line in said.splitlines() if "it is hidden" in line}
    assert listed == {".env", "sub/.env", "sub/a/.ssh", "sub/.cache", "sub/.broken"}


def test_the_neighbours_of_shards_in_a_subfolder_are_copied_or_listed(model, out, pad):
    add(model, "weights/NOTICE", "weights/.env", "weights/old.bin")
    weights = (model / "model.safetensors").rename(model / "weights/a.safetensors")
    (model / INDEX).write_text("{}")
    homes = {tensor.name: "weights/a.safetensors" for tensor in read_header(weights).tensors}
    edit_json(model / INDEX, weight_map=homes)
    said = pad(model, "--tp", 3, "--out", out).out
    assert files_in(out) == {"config.json", INDEX, "weights/a.safetensors", "weights/NOTICE"}
    assert "weights/.env\n" in said and "weights/old.bin\n" in said


@pytest.mark.parametrize("flags", [(), ("--sync",)])
def test_all_is_on_the_disk_before_the_name_and_the_name_after(
    model, tmp_path, pad, monkeypatch, flags
):
    add(shard(model), "sub/notes")
    out = tmp_path / "new/out"
    before, after = watch_flushes(monkeypatch, out.exists)
    pad(model, "--tp", 3, "--out", out, *flags)
    assert inodes(tmp_path, out, *out.rglob("*")) <= before
    assert inodes(out.parent) <= after


def test_no_sync_does_not_wait_for_the_weights(model, out, pad, refusal, monkeypatch):
    before, after = watch_flushes(monkeypatch, out.exists)
    pad(model, "--tp", 3, "--out", out, "--no-sync")
    assert inodes(out / "model.safetensors").isdisjoint(before | after)
    assert "--no-sync concerns what --out writes" in refusal(model, "--no-sync")


def test_an_error_that_only_the_flush_reports_leaves_nothing(model, out, refusal, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    assert "Input/output error" in refusal(model, "--out", out)
    assert list(model.parent.iterdir()) == [model]


PAUSING = """
import sys
from kernelproof.cli import main
from kernelproof.pad.stream import Stream

original = Stream.pad
def pause(self, *tensor):
    Stream.pad = original
    print("paused", flush=True)
    input()
    original(self, *tensor)
Stream.pad = pause
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture
def writer(model, out):
    """Another process, in the middle of writing `out`."""
    command = [sys.executable, "-c", PAUSING, "pad", model, "--tp", "3", "--out", out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert b"paused\n" in process.stdout
        yield process
        process.kill()


def partials(out):
    return sorted(out.parent.glob(".*"))


def test_a_killed_runs_folder_is_cleared_before_the_space_is_counted(
    model, out, pad, writer, monkeypatch
):
    writer.kill()
    writer.wait()
    assert partials(out)
    usage = shutil.disk_usage(model)
    full = usage._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full if partials(out) else usage)
    pad(model, "--tp", 3, "--out", out)
    assert not partials(out)


def test_a_live_runs_folder_is_left_alone(model, out, pad, writer, tmp_path):
    [live] = partials(out)
    assert f"may be writing it: {live}\n" in pad(model, "--tp", 3, "--out", tmp_path / "b").out
    writer.communicate(b"\n")
    assert writer.returncode == 0
    assert files_in(out) == files_in(tmp_path / "b")


def test_only_what_is_known_to_be_ours_and_dead_is_cleared(model, out, pad, writer, tmp_path):
    writer.kill()
    writer.wait()
    [dead] = partials(out)
    elsewhere = shutil.copytree(dead, tmp_path / "kept")
    (tmp_path / ".out.partial-00000001").symlink_to(elsewhere)
    add(tmp_path, ".out.partial-00000002/thesis.tex", ".out.partial-00000003")
    shutil.copytree(dead, tmp_path / ".out.partial-backup")
    remote = shutil.copytree(dead, tmp_path / ".out.partial-00000004")
    (remote / "kernelproof.lock").write_text("another-host\nanother-boot")
    if os.geteuid() == 0:
        os.chown(shutil.copytree(dead, tmp_path / ".out.partial-00000005"), 4321, -1)

    others = {name for name in files_in(tmp_path) if not name.startswith(dead.name)}
    pad(model, "--tp", 3, "--out", out)
    assert {name for name in files_in(tmp_path) if not name.startswith("out/")} == others
