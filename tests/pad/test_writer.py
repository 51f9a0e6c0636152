"""What `--out` writes, and what it leaves behind when it cannot."""

import errno
import json
import os
import resource
import shutil
import signal
import time
import tracemalloc

import numpy as np
import pytest
from safetensors import safe_open

from kernelproof.pad import stream
from kernelproof.pad.header import ITEM_BYTES, read_header
from kernelproof.pad.proof.check import TOLERANCE, compare
from kernelproof.pad.proof.shards import NUMPY_DTYPES, load_tensors
from pad.checkpoints import (
    INDEX,
    contents,
    edit_json,
    edit_tensors,
    hollow,
    sample,
    sample_config,
    shard,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_sharded_checkpoint(model, out, pad):
    (shard(model) / "tokenizer.json").write_text("{}")
    for name in ("templates/tools.jinja", "onnx/model.onnx", "pytorch_model.bin", ".git/HEAD"):
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(name)
    source = contents(model)
    printed = pad(model, "--tp", 3, "--out", out)

    assert contents(model) == source
    assert {str(path) for path in source.keys() - contents(out).keys()} == {
        "onnx/model.onnx",
        "pytorch_model.bin",
        ".git/HEAD",
    }
    assert f"{model / 'pytorch_model.bin'}\n" in printed.out
    assert "Writing: 100%" in printed.err
    assert (out / "templates/tools.jinja").read_text() == "templates/tools.jinja"
    assert compare(model, out, 3) < TOLERANCE

    index, tensors = json.loads((out / INDEX).read_text()), load_tensors(out)
    assert index["metadata"] == {
        "total_size": sum(tensor.nbytes for tensor in tensors.values()),
        "total_parameters": sum(tensor.size for tensor in tensors.values()),
    }
    assert index["weight_map"].keys() == tensors.keys()
    for name, home in index["weight_map"].items():
        with safe_open(out / home, "np") as file:
            assert tuple(file.get_slice(name).get_shape()) == tensors[name].shape


def test_the_config_states_the_head_size_and_its_origin(model, out, pad):
    pad(model, "--tp", 3, "--out", out)
    before = {"num_attention_heads": 6, "num_key_value_heads": 2, "intermediate_size": 211}
    assert json.loads((out / "config.json").read_text()) == sample_config("qwen2", "bf16") | {
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "intermediate_size": 384,
        "head_dim": 32,
        "kernelproof_pad": {"schema": 1, "tp": 3, "before": before},
    }
    assert "needs no padding" in pad(out, "--tp", 3).out
    assert "already padded" in pad(out, "--tp", 2).out


def test_a_hugging_face_cache(tmp_path, out, pad, refusal):
    snapshot = shard(sample(tmp_path / "entry/snapshots/abc"))
    (snapshot / "tokenizer.json").write_text("{}")
    (tmp_path / "entry/blobs").mkdir()
    for number, path in enumerate(sorted(snapshot.iterdir())):
        path.rename(tmp_path / f"entry/blobs/{number}")
        path.symlink_to(f"../../blobs/{number}")

    pad(snapshot, "--tp", 4, "--out", out)
    assert compare(snapshot, out, 4) < TOLERANCE
    assert not any(path.is_symlink() for path in out.iterdir())
    assert f"give a snapshot, {snapshot}" in refusal(tmp_path / "entry")
    assert "inside the source" in refusal(snapshot, "--json", snapshot / "config.json")


def test_a_drafter_is_written_with_its_model(model, tmp_path, out, pad):
    drafter = sample(tmp_path / "d", "drafter", num_attention_heads=8, num_key_value_heads=4)
    pad(model, "--tp", 3, "--drafter", drafter, "--out", out)
    assert compare(model, out, 3) < TOLERANCE
    assert compare(drafter, out / "drafter", 3) < TOLERANCE


def test_dummy_scales_and_alignment(tmp_path, out, pad):
    pad(sample(tmp_path / "m", "mistral", "mxfp4"), "--tp", 3, "--out", out)
    tensors = load_tensors(out)
    assert np.unique(tensors["model.layers.0.mlp.up_proj.weight_scale"][224:]) == [0x7F]
    assert np.unique(tensors["model.layers.0.mlp.down_proj.weight_scale"][:, 7:]) == [0x00]

    odd = sample(tmp_path / "odd", "mistral", "fp8-rows", hidden_size=21, head_dim=2)
    pad(odd, "--tp", 3, "--out", tmp_path / "even")
    written = read_header(tmp_path / "even/model.safetensors").tensors
    assert all(tensor.offset % ITEM_BYTES[tensor.dtype] == 0 for tensor in written)


@pytest.mark.parametrize("dtype", ["F32", "F16", "BF16"])
def test_dummy_rows_get_a_scale_of_one(tmp_path, out, pad, dtype):
    folder, name = (
        sample(tmp_path / "m", storage="fp8-rows"),
        "model.layers.0.mlp.up_proj.weight_scale",
    )
    edit_tensors(folder, {name: np.full(211, 2, NUMPY_DTYPES[dtype])})
    pad(folder, "--tp", 3, "--out", out)
    assert load_tensors(out)[name].astype(float).tolist() == [2] * 211 + [1] * 173


@pytest.mark.parametrize("chunk", [64, 4096])
@pytest.mark.parametrize("kind", ["qwen3.5 fp8-rows", "gpt-oss mxfp4", "phi3 gptq-act-order"])
def test_the_chunk_size_changes_no_byte(tmp_path, pad, monkeypatch, chunk, kind):
    folder = sample(tmp_path / "m", *kind.split())
    pad(folder, "--tp", 4, "--out", tmp_path / "a")
    monkeypatch.setattr(stream, "CHUNK_BYTES", chunk)
    pad(folder, "--tp", 4, "--out", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_slow_disk_changes_no_byte(tmp_path, pad, monkeypatch):
    """The reader is then as far ahead as it may go, and must not refill a buffer that waits."""
    folder = sample(tmp_path / "m", "mistral", "bf16")
    pad(folder, "--tp", 3, "--out", tmp_path / "a")
    original = stream.Stream._write_all

    def slowly(self, data):
        time.sleep(0.001)
        return original(self, data)

    monkeypatch.setattr(stream, "CHUNK_BYTES", 2048)
    monkeypatch.setattr(stream.Stream, "_write_all", slowly)
    pad(folder, "--tp", 3, "--out", tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


@pytest.mark.parametrize("missing", [1, 100_000])
def test_a_write_that_the_system_refuses_leaves_nothing(model, out, pad, refusal, missing):
    pad(model, "--tp", 3, "--out", out)
    size = (out / "model.safetensors").stat().st_size
    shutil.rmtree(out)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - missing, limits[1]))
    try:
        said = refusal(model, "--out", out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "File too large" in said
    assert list(model.parent.iterdir()) == [model]


def test_memory_does_not_follow_the_tensors(tmp_path, out, pad):
    config = sample_config("mistral", "bf16", intermediate_size=100_000)  # three of 38 MB
    folder = hollow(tmp_path / "m", config)
    pad(folder, "--tp", 3)  # so that no import is traced
    tracemalloc.start()
    try:
        pad(folder, "--tp", 3, "--out", out)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
        shutil.rmtree(out)


def test_nothing_is_overwritten(model, out, pad, refusal):
    source = contents(model)
    assert "inside the source" in refusal(model, "--out", model)
    assert "inside the source" in refusal(model, "--out", model / "padded")
    assert "inside the source" in refusal(model, "--json", model / "config.json")
    assert contents(model) == source

    assert "already exists" in refusal(model, "--out", out, "--json", out / "config.json")
    written = contents(out)
    assert compare(model, out, 3) < TOLERANCE
    assert "already exists" in refusal(model, "--out", out, tp=4)
    assert contents(out) == written


def test_a_sibling_can_be_named_through_the_source(model, pad, monkeypatch):
    monkeypatch.chdir(model)
    pad(".", "--tp", 3, "--out", "../sibling", "--json", "../sibling/plan.json")
    assert json.loads((model.parent / "sibling/plan.json").read_text())["tp"] == 3


def test_disk_space_is_checked_first(model, out, refusal, monkeypatch):
    nearly_full = shutil.disk_usage(model)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    assert "not enough disk space" in refusal(model, "--out", out / "deeper")
    assert list(model.parent.iterdir()) == [model]


def test_a_tokenizer_that_was_not_downloaded(model, out, refusal):
    (model / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "tokenizer.json is a Git LFS pointer" in refusal(model, "--out", out)
    assert not out.exists()


def disk_fills(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def hangups_heeded():
    """The tests may run under nohup."""
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, previous)


@pytest.mark.parametrize(
    ("accident", "status", "expected"),
    [
        (disk_fills, 2, "No space left"),
        (lambda model: os.truncate(model / "model.safetensors", 9000), 2, "became shorter"),
        (lambda _: signal.raise_signal(signal.SIGTERM), 130, "interrupted"),
        (lambda _: signal.raise_signal(signal.SIGHUP), 130, "interrupted"),
    ],
)
@pytest.mark.usefixtures("hangups_heeded")
def test_a_write_that_stops_leaves_nothing(
    model, out, pad, monkeypatch, accident, status, expected
):
    original = stream.Stream.pad

    def pad_after_accident(self, *tensor):
        assert not out.exists()
        accident(model)
        original(self, *tensor)

    monkeypatch.setattr(stream.Stream, "pad", pad_after_accident)
    assert expected in pad(model, "--tp", 3, "--out", out, status=status).err
    assert list(model.parent.iterdir()) == [model]


def test_a_second_signal_does_not_stop_the_clean_up(model, out, pad, monkeypatch):
    rmtree = shutil.rmtree

    def disturbed(*args, **kwargs):
        signal.raise_signal(signal.SIGTERM)
        rmtree(*args, **kwargs)

    monkeypatch.setattr(stream.Stream, "pad", lambda *_: signal.raise_signal(signal.SIGTERM))
    monkeypatch.setattr(shutil, "rmtree", disturbed)
    pad(model, "--tp", 3, "--out", out, status=130)
    monkeypatch.undo()
    assert list(model.parent.iterdir()) == [model]


def test_under_nohup_a_hangup_stops_nothing(model, out, pad, monkeypatch, hangups_heeded):
    original = stream.Stream.pad
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    monkeypatch.setattr(
        stream.Stream, "pad", lambda *args: signal.raise_signal(signal.SIGHUP) or original(*args)
    )
    pad(model, "--tp", 3, "--out", out)
    assert (out / "config.json").is_file()


def test_what_stays_behind_is_listed(model, out, pad, tmp_path):
    (model / "assets").mkdir()
    (model / "assets/more").symlink_to(tmp_path)
    for name in ("adapter_config.json", "\x1b[2J.bin"):
        (model / name).write_text("{}")
    said = pad(model, "--tp", 3, "--out", out).out
    listed = [line.rpartition("/")[2] for line in said.splitlines() if line.startswith("Left out")]
    assert listed == [r"\x1b[2J.bin", "adapter_config.json", "assets"]
    assert {path.name for path in out.iterdir()} == {"config.json", "model.safetensors"}


def test_outputs_that_cannot_be_written_are_refused_first(model, out, refusal, tmp_path):
    assert "would make a folder" in refusal(model, "--out", out / "inner", "--json", out)
    assert "name too long" in refusal(model, "--out", out, "--json", tmp_path / ("x" * 300))
    assert "at most 2,147,483,648" in refusal(model, "--out", out, "--intermediate", 3 * 10**400)
    (model / "drafter").write_text("notes")
    assert "where the drafter goes" in refusal(model, "--out", out, "--drafter", model)
    assert not out.exists()


def test_own_model_code_is_padded_only_when_allowed(model, out, pad, refusal, tmp_path):
    edit_json(model / "config.json", auto_map={"AutoTokenizer": ["tokens.X", None]})
    pad(model, "--tp", 3, "--out", tmp_path / "own-tokenizer")
    edit_json(model / "config.json", auto_map={"AutoModelForCausalLM": "modeling_x.X"})
    assert "--allow-own-code" in refusal(model, "--out", out)
    assert not out.exists()
    pad(model, "--tp", 3, "--out", out, "--allow-own-code")
    assert compare(model, out, 3) < TOLERANCE


def test_a_model_that_would_run_with_a_random_head_is_not_written(model, out, refusal):
    edit_json(model / "config.json", tie_word_embeddings=False, architectures=["Qwen2ForCausalLM"])
    edit_tensors(model, {"lm_head.weight": None})
    assert "no lm_head.weight" in refusal(model, "--out", out, "--allow-own-code")
    assert not out.exists()


def test_own_code_and_an_absent_head_are_warned_of(model, planned):
    def warned(word):
        return any(word in warning for warning in planned(model, 3)["model"]["warnings"])

    edit_json(model / "config.json", tie_word_embeddings=False, architectures=["Qwen2ForCausalLM"])
    assert not warned("auto_map")
    assert not warned("lm_head")
    edit_json(model / "config.json", auto_map={"AutoModel": "modeling_x.X"})
    edit_tensors(model, {"lm_head.weight": None})
    assert warned("auto_map")
    assert warned("lm_head")
