"""Damaged and unknown checkpoints are refused by name, and ordinary variants are not."""

import json
import os

import ml_dtypes
import numpy as np
import pytest

from pad.checkpoints import INDEX, edit_json, edit_tensors, sample, shard

Q_PROJ = "model.layers.0.self_attn.q_proj"
SECOND_SHARD = "model-00002-of-00003.safetensors"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def rewrite_header(path, change):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    change(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[start:])


@pytest.mark.parametrize("keep", [0, 5, 100, -1])
def test_truncated_file(model, refusal, keep):
    path = model / "model.safetensors"
    path.write_bytes(path.read_bytes()[:keep])
    assert f"{path} is truncated" in refusal(model)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"shape": [193]}, "takes 386 bytes, but its offsets span 384"),
        ({"shape": [-192]}, "needs a dtype, a shape and two offsets"),
        ({"shape": [192.0]}, "needs a dtype, a shape and two offsets"),
        ({"data_offsets": None}, "needs a dtype, a shape and two offsets"),
        ({"data_offsets": [2, 386]}, "leaves a gap"),
        ({"shape": [194], "data_offsets": [0, 388]}, "overlaps"),
        ({"dtype": "Q4"}, "unknown dtype 'Q4'"),
    ],
)
def test_header_that_lies(model, refusal, entry, expected):
    rewrite_header(model / "model.safetensors", lambda h: h["model.norm.weight"].update(entry))
    assert expected in refusal(model)


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data + b"xx", "omits the last 2 bytes"),
        (lambda data: data[:8] + b"[" + data[9:], "is not valid JSON"),
        (lambda data: (10**5).to_bytes(8, "little") + b"[" * 10**5, "is not valid JSON"),
        (lambda data: b"<!DOCTYPE html><html>Not found", "not a safetensors file"),
        (lambda data: LFS_POINTER.encode(), "is a Git LFS pointer"),
    ],
)
def test_file_that_is_something_else(model, refusal, damage, expected):
    path = model / "model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    assert expected in refusal(model)


@pytest.mark.parametrize("name", ["model.safetensors", "config.json"])
def test_over_100_mb(model, refusal, name):
    (model / name).write_bytes((100_000_001).to_bytes(8, "little"))
    os.truncate(model / name, 200_000_000)
    assert "over the limit of 100 MB" in refusal(model)


@pytest.mark.parametrize("with_index", [True, False])
def test_missing_shard(model, refusal, with_index):
    (shard(model) / SECOND_SHARD).unlink()
    if not with_index:
        (model / INDEX).unlink()
    assert f"{SECOND_SHARD} is missing" in refusal(model)


@pytest.mark.parametrize(
    ("home", "expected"),
    [
        ("../model.safetensors", "outside the folder"),
        ("/model.safetensors", "outside the folder"),
        ("a\\..\\..\\model.safetensors", "outside the folder"),
        ("config.json", "not a .safetensors file"),
        (SECOND_SHARD, "which does not hold it"),
        (7, "needs a weight_map"),
    ],
)
def test_index_that_lies(model, refusal, home, expected):
    homes = json.loads((shard(model) / INDEX).read_text())["weight_map"]
    edit_json(model / INDEX, weight_map=homes | {"model.norm.weight": home})
    assert expected in refusal(model)


def test_tensor_in_two_shards(model, refusal):
    (shard(model) / INDEX).unlink()
    (model / "copy.safetensors").write_bytes((model / SECOND_SHARD).read_bytes())
    assert f"is in copy.safetensors and in {SECOND_SHARD}" in refusal(model)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"num_key_value_heads": 3}, "implies [96, 192] for 'model.layers.0.self_attn.k_proj"),
        ({"intermediate_size": 200}, "disagrees with the tensors"),
        ({"vocab_size": 64}, "disagrees with the tensors"),
        ({"num_hidden_layers": 2}, "'model.layers.1.input_layernorm.weight', which is missing"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1,024"),
        ({"num_key_value_heads": 4}, "is not a multiple of num_key_value_heads"),
        ({"hidden_size": "192"}, "hidden_size must be a whole number"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"model_type": "mistral"}, f"no rule accounts for tensor '{Q_PROJ}.bias'"),
        ({"model_type": "mamba"}, "unknown architecture (model_type 'mamba')"),
        ({"architectures": ["EagleQwen2"]}, "EagleQwen2"),
        ({"quantization_config": {"quant_method": "hqq"}}, "unknown quantisation 'hqq'"),
        ({"quantization_config": {"quant_method": "awq", "version": "gemv"}}, "'gemv' layout"),
        ({"quantization_config": {"quant_method": "awq", "group_size": 0}}, "above 0, or -1"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 3}}, "one of 2, 4, 8, not 3"),
        ({"quantization_config": {"quant_method": "gptq", "format": "marlin"}}, "'marlin' layout"),
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [0]}}, "block size"),
    ],
)
def test_config(model, refusal, changes, expected):
    edit_json(model / "config.json", **changes)
    assert expected in refusal(model)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"model.layers.0.self_attn.sinks": np.ones(6, "f4")}, "'model.layers.0.self_attn.sinks'"),
        ({"model.layers.0.self_attn.k_scale": np.ones(2, "f4")}, "no rule accounts"),
        ({f"{Q_PROJ}.bias": None}, f"'{Q_PROJ}.bias', which is missing"),
        ({f"{Q_PROJ}.bias": np.ones(6, "f4")}, "implies [192] for"),
        ({f"{Q_PROJ}.weight_scale": np.ones(192, "f4")}, "unknown quantisation"),
        ({f"{Q_PROJ}.weight": np.ones((192, 192), ml_dtypes.float8_e4m3fn)}, "with no scale"),
        (
            {  # NVFP4 without its global scale
                f"{Q_PROJ}.weight": np.ones((192, 96), "u1"),
                f"{Q_PROJ}.weight_scale": np.ones((192, 12), ml_dtypes.float8_e4m3fn),
            },
            f"unknown quantisation: '{Q_PROJ}.weight'",
        ),
    ],
)
def test_tensors(model, refusal, changes, expected):
    edit_tensors(model, changes)
    assert expected in refusal(model)


def test_not_a_checkpoint(model, tmp_path, refusal):
    assert "is not a folder" in refusal(model / "config.json")
    assert "config.json is missing" in refusal(tmp_path)
    (model / "model.safetensors").unlink()
    assert "has no .safetensors file" in refusal(model)
    (model / "model.safetensors").symlink_to("../blobs/gone")
    assert "links to ../blobs/gone, which is missing" in refusal(model)


def test_one_checkpoint_saved_over_another(model, refusal):
    older = (model / "model.safetensors").read_bytes()
    shard(model)
    (model / "model.safetensors").write_bytes(older)
    assert "remove the one that is out of date" in refusal(model)


def test_a_key_with_two_values(model, refusal):
    path = model / "config.json"
    path.write_text(path.read_text().replace("{", '{"hidden_size": 1,', 1))
    assert "gives 'hidden_size' twice" in refusal(model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_saved_on_windows(model, planned, encoding):
    expected = planned(shard(model), 3)
    for path in (model / "config.json", model / INDEX):
        path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert planned(model, 3) == expected


def test_scalar_scales_and_rotary_tables_pass_through(tmp_path, planned):
    folder = sample(tmp_path / "m", storage="fp8-tensor")
    expected = planned(folder, 3)["model"]["tensors"]
    extras = {
        f"{Q_PROJ}.input_scale": np.ones((), "f4"),
        "model.layers.0.self_attn.k_scale": np.ones(1, "f4"),
        "model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(16, "f4"),
    }
    edit_tensors(folder, extras)
    assert planned(folder, 3)["model"]["tensors"] == expected
