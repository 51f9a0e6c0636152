"""Quantised checkpoints as their tools write them, and those that padding would have to change."""

import numpy as np
import pytest

from kernelproof.pad.proof.check import TOLERANCE, compare, prove
from kernelproof.pad.proof.quantised import SETTINGS
from kernelproof.pad.proof.shards import NUMPY_DTYPES, load_tensors
from pad.checkpoints import edit_json, edit_tensors, sample

DOWN = "model.layers.0.mlp.down_proj"


def gptq(folder, width=224, **settings):
    config = {"quantization_config": SETTINGS["gptq"] | settings, "intermediate_size": width}
    return sample(folder, "mistral", "gptq", **config)


def compressed(**weights):
    group = SETTINGS["ct-int4"]["config_groups"]["group_0"]
    groups = {"group_0": group | {"weights": group["weights"] | weights}}
    return SETTINGS["ct-int4"] | {"config_groups": groups}


@pytest.mark.parametrize("desc_act", [False, True])
@pytest.mark.parametrize(("bits", "width"), [(2, 224), (4, 200), (8, 200)])
def test_gptq_with_other_bits_or_a_short_last_group(tmp_path, bits, width, desc_act):
    assert prove(gptq(tmp_path / "m", width, bits=bits, desc_act=desc_act), 4) < TOLERANCE


@pytest.mark.parametrize(
    "weights", [{"actorder": "group"}, {"num_bits": 8}, {"strategy": "channel", "group_size": None}]
)
def test_other_compressed_integers(tmp_path, weights):
    folder = sample(tmp_path / "m", "qwen2", "ct-int4", quantization_config=compressed(**weights))
    assert prove(folder, 4) < TOLERANCE


def test_the_words_of_dummy_groups(tmp_path, pad):
    pad(gptq(tmp_path / "m"), "--tp", 2, "--out", tmp_path / "out")
    tensors = load_tensors(tmp_path / "out")
    assert np.unique(tensors[f"{DOWN}.qweight"][28:].view(np.uint32)) == [0x88888888]
    assert np.unique(tensors[f"{DOWN}.qzeros"][7:].view(np.uint32)) == [0x77777777]
    assert np.unique(tensors[f"{DOWN}.scales"][7:]) == [2**-14]
    assert tensors[f"{DOWN}.g_idx"].tolist() == [column // 32 for column in range(256)]


@pytest.mark.parametrize(("width", "group"), [(200, 32), (224, -1)])
def test_no_dummy_goes_under_a_real_zero_point(tmp_path, refusal, width, group):
    message = refusal(gptq(tmp_path / "m", width, sym=False, group_size=group), tp=2)
    assert "zero point" in message
    assert "Pad the unquantised model" in message


def test_a_block_that_is_part_gate_and_part_up_is_refused(tmp_path, refusal):
    folder = sample(tmp_path / "m", "phi3", "fp8-blocks", intermediate_size=192)
    assert "intermediate_size (192) cannot grow without requantising" in refusal(folder)


@pytest.mark.parametrize("group", [-1, 7])
def test_a_group_index_out_of_range(tmp_path, refusal, group):
    folder = gptq(tmp_path / "m")
    edit_tensors(folder, {f"{DOWN}.g_idx": np.full(224, group, np.int32)})
    assert "names groups outside the 7" in refusal(folder, "--out", tmp_path / "out")
    assert list(tmp_path.iterdir()) == [folder]


def test_gptq_saves_biases_that_the_model_lacks(tmp_path, pad):
    folder, bias = gptq(tmp_path / "m"), "model.layers.0.mlp.up_proj.bias"
    edit_tensors(folder, {bias: np.zeros(224, np.float16)})
    pad(folder, "--tp", 2, "--out", tmp_path / "out")
    assert load_tensors(tmp_path / "out")[bias].tolist() == [0] * 256


def test_modelopt_may_name_no_method(tmp_path):
    folder = sample(tmp_path / "m", "mixtral", "nvfp4", quantization_config={"quant_algo": "NVFP4"})
    edit_tensors(folder, {"model.layers.0.self_attn.q_proj.input_scale": np.ones((), "f4")})
    assert prove(folder, 3) < TOLERANCE


def test_modules_may_have_bits_of_their_own(tmp_path, planned):
    folder = gptq(tmp_path / "m", dynamic={"+:.*down_proj": {"bits": 8}, "-:.*lm_head": {}})
    wider = load_tensors(gptq(tmp_path / "wider", bits=8))
    edit_tensors(folder, {name: t for name, t in wider.items() if name.startswith(DOWN)})
    formats = planned(folder, 3)["model"]["formats"]
    assert formats == ["GPTQ INT4 in groups of 32", "GPTQ INT8 in groups of 32"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (None, "Does it declare the quantisation of 'model.layers.0.self_attn.q_proj.qweight'"),
        (SETTINGS["gptq"] | {"group_size": 64}, "it implies [3, 24] for"),
        (SETTINGS["ct-int4"] | {"transform_config": {"config_groups": {}}}, "transform_config"),
        (SETTINGS["gptq"] | {"bits": 8}, "it implies [48, 192] for"),
    ],
)
def test_a_config_that_misstates_the_format(tmp_path, refusal, settings, expected):
    folder = gptq(tmp_path / "m")
    edit_json(folder / "config.json", quantization_config=settings)
    assert expected in refusal(folder)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"num_experts": 4}, "'model.layers.0.mlp.experts.3.gate_proj.weight', which is missing"),
        ({"num_experts": 2}, "implies [2, 192] for 'model.layers.0.mlp.gate.weight'"),
        ({"num_experts": 10**6}, "from 1 to 4,096"),
        ({"num_experts": None}, "n_routed_experts is missing"),
        ({"mlp_only_layers": [0]}, "'model.layers.0.mlp.gate_proj.weight', which is missing"),
        ({"mlp_only_layers": 3}, "must be a list of layers"),
    ],
)
def test_a_config_that_misstates_the_experts(tmp_path, refusal, changes, expected):
    folder = sample(tmp_path / "m", "qwen3-moe")
    edit_json(folder / "config.json", **changes)
    assert expected in refusal(folder)


@pytest.mark.parametrize("storage", ["fp32", "fp16", "bf16"])
def test_dummy_tokens_are_the_mean_of_the_real_ones(tmp_path, pad, storage):
    folder, out = sample(tmp_path / "m", "deepseek-v3", storage), tmp_path / "out"
    assert "gains 144 tokens" in pad(folder, "--tp", 3, "--pad-vocab", "--out", out).out
    assert compare(folder, out, 3) < TOLERANCE
    before, after = load_tensors(folder), load_tensors(out)
    for name in ("lm_head.weight", "model.layers.2.shared_head.head.weight"):
        mean = before[name].astype(float).mean(0).astype(before[name].dtype).astype(float)
        assert after[name][48:].astype(float) == pytest.approx(np.tile(mean, (144, 1)), rel=2**-7)


def test_a_quantised_head_gets_no_dummy_tokens(model, refusal):
    head = np.ones((48, 192), NUMPY_DTYPES["F8_E4M3"])
    edit_tensors(model, {"lm_head.weight": head, "lm_head.weight_scale": np.ones(48, "f4")})
    assert "lm_head is in FP8 per row" in refusal(model, "--pad-vocab")
