"""Stock transformers is the referee: of the padded checkpoints, and of the proof's own engine."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import smollm2
from kernelproof.pad.proof.engine import TOKENS, Engine
from pad.checkpoints import edit_json, sample

TINY = {
    "hidden_size": 56,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "intermediate_size": 50,
    "num_hidden_layers": 2,
    "vocab_size": 48,
    "initializer_range": 0.2,
}
HYBRID = TINY | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
}
VISION = {"depth": 1, "hidden_size": 16, "num_heads": 2, "intermediate_size": 8, "patch_size": 2}
CONFIGS = {
    "mistral": TINY,
    "qwen2": TINY,
    "qwen3": TINY | {"head_dim": 16, "attention_bias": True},
    "qwen3_5_text": HYBRID,
    "qwen3_5": {"text_config": HYBRID, "vision_config": VISION | {"out_hidden_size": 56}},
}


def auto_class(model_type):
    if model_type == "qwen3_5":
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def logits(folder, tokens=TOKENS, model_type=None):
    model, loading = auto_class(model_type).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(loading.values()), loading
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def assert_equal_to_rounding(actual, expected):
    assert np.abs(actual - expected).max() < 2e-5 * np.abs(expected).max()


@pytest.mark.parametrize("model_type", CONFIGS)
def test_tiny_random_models(tmp_path, pad, model_type):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = auto_class(model_type).from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # biases start at 0, where a misplaced one is unseen
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(tmp_path / "original", max_shard_size="100KB")
    expected = logits(tmp_path / "original", model_type=model_type)
    for ranks in (3, 4, 5):
        pad(tmp_path / "original", "--tp", ranks, "--out", tmp_path / f"tp{ranks}")
        assert_equal_to_rounding(logits(tmp_path / f"tp{ranks}", model_type=model_type), expected)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3", "qwen3.5"])
def test_the_proofs_engine_computes_what_transformers_does(tmp_path, family):
    folder = sample(tmp_path / "m", family, "fp32")
    assert_equal_to_rounding(Engine(folder, 1).run()["logits"], logits(folder))


def test_llamas_limit_is_real(tmp_path):
    folder = sample(tmp_path / "m", "llama", head_dim=32)
    edit_json(folder / "config.json", num_attention_heads=10)
    with pytest.raises(Exception, match="not a multiple of the number of attention heads"):
        transformers.AutoConfig.from_pretrained(folder)


@pytest.mark.parametrize("source", smollm2.SOURCES)
def test_smollm2(source, tmp_path_factory, tmp_path, pad, refusal):
    snapshot = smollm2.folder_from(source, tmp_path_factory)

    def tokens(folder):
        return transformers.AutoTokenizer.from_pretrained(folder).encode("Zero heads add nothing.")

    expected = logits(snapshot, tokens(snapshot))
    for ranks in (2, 4, 8):
        out = tmp_path / f"tp{ranks}"
        pad(snapshot, "--tp", ranks, "--out", out)
        assert_equal_to_rounding(logits(out, tokens(out)), expected)
        shutil.rmtree(out)
    assert "no multiple of 5 divides 576" in refusal(snapshot, tp=5)
