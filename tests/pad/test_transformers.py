"""Stock transformers is the referee: of the padded checkpoints, and of the proof's own engine."""

import importlib.util
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import smollm2
from kernelproof.pad.proof.engine import TOKENS, Engine
from kernelproof.pad.proof.samples import FAMILIES
from needs import need
from pad import llama_tokenizers
from pad.checkpoints import edit_json, sample
from pad.reported import REPORTED, at_small_size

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
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 72}
QWEN_EXPERTS = EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 80}
DEEPSEEK_EXPERTS = EXPERTS | {
    "n_routed_experts": 4,
    "n_group": 2,
    "topk_group": 1,
    "first_k_dense_replace": 1,
}
LATENT = {"kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 12}
GEMMA = TINY | {"hidden_size": 840, "head_dim": 8, "sliding_window": 4}
SIGLIP = {
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "image_size": 4,
    "patch_size": 2,
}
TOWER = {"vision_config": VISION | {"out_hidden_size": 56}}
CONFIGS = {
    "llama": TINY,
    "mistral": TINY,
    "mixtral": TINY | {"num_local_experts": 4},
    "phi3": TINY | {"pad_token_id": None},
    "gemma3": {"text_config": GEMMA, "vision_config": SIGLIP, "mm_tokens_per_image": 4},
    "gpt_oss": TINY | {"head_dim": 8, "num_local_experts": 5, "sliding_window": 4},
    "deepseek_v3": TINY
    | DEEPSEEK_EXPERTS
    | LATENT
    | {"num_key_value_heads": 14, "q_lora_rank": None},
    "glm4_moe": TINY | DEEPSEEK_EXPERTS | {"head_dim": 8, "attention_bias": True},
    "qwen2": TINY,
    "qwen3": TINY | {"head_dim": 16, "attention_bias": True},
    "qwen3_moe": TINY | EXPERTS | {"num_experts": 4, "mlp_only_layers": [0]},
    "qwen3_5_text": HYBRID,
    "qwen3_5": {"text_config": HYBRID, **TOWER},
    "qwen3_5_moe": {"text_config": HYBRID | QWEN_EXPERTS, **TOWER},
    "qwen3_next": HYBRID | QWEN_EXPERTS,
}
WITH_EXPERTS = ("mixtral", "deepseek_v3", "glm4_moe", "qwen3_moe", "qwen3_5_moe", "qwen3_next")


def auto_class(config):
    if "vision_config" in config:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def logits(folder, tokens=TOKENS):
    config, options = json.loads((folder / "config.json").read_text()), {}
    if method := config.get("quantization_config", {}).get("quant_method"):
        for package in ("accelerate", *["compressed_tensors"] * method.startswith("compressed")):
            need(importlib.util.find_spec(package), package)
        if "nvfp4" in config["quantization_config"].get("format", ""):
            options["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
        elif method == "mxfp4":
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    model, loading = auto_class(config).from_pretrained(
        folder,
        dtype=torch.float32,
        experts_implementation="eager",  # the other takes only aligned widths
        output_loading_info=True,
        **options,
    )
    mtp = f"model.layers.{config.get('num_hidden_layers')}."
    loading["unexpected_keys"] = [key for key in loading["unexpected_keys"] if mtp not in key]
    assert not any(loading.values()), loading
    with torch.no_grad():
        return (model.float() if options else model)(torch.tensor([tokens])).logits[0].numpy()


def saved(folder, model_type, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type])
    model = auto_class(CONFIGS[model_type]).from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():  # biases start at 0, where a misplaced one is unseen
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size="100KB", **options)
    return folder


def assert_equal_to_rounding(actual, expected, tolerance=2e-5):
    assert np.abs(actual - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize(
    ("model_type", "stacked"),
    [*((name, False) for name in CONFIGS), *((n, True) for n in WITH_EXPERTS)],
)
def test_tiny_random_models(tmp_path, pad, model_type, stacked):
    original = saved(tmp_path / "original", model_type, save_original_format=not stacked)
    expected = logits(original)
    for ranks in (3, 4, 5):
        pad(original, "--tp", ranks, "--out", tmp_path / f"tp{ranks}")
        assert_equal_to_rounding(logits(tmp_path / f"tp{ranks}"), expected)


@pytest.mark.parametrize("family", sorted(FAMILIES.keys() - {"drafter"}))
def test_the_proofs_engine_computes_what_transformers_does(tmp_path, family):
    folder = sample(tmp_path / "m", family, "fp32")
    assert_equal_to_rounding(Engine(folder, 1).run()["logits"], logits(folder))


@pytest.mark.parametrize("storage", ["ct-int4", "ct-int4-zeros", "ct-int8", "ct-nvfp4"])
def test_compressed_tensors(tmp_path, pad, storage):
    folder = sample(tmp_path / "m", "qwen2", storage)
    expected = logits(folder)
    # It decodes NVFP4 to bf16.
    tolerance = 2e-2 if storage == "ct-nvfp4" else 2e-5
    assert_equal_to_rounding(Engine(folder, 1).run()["logits"], expected, tolerance)
    pad(folder, "--tp", 4, "--out", tmp_path / "out")
    assert_equal_to_rounding(logits(tmp_path / "out"), expected)


@pytest.mark.parametrize(
    "name", [n for n, r in REPORTED.items() if r.storage not in ("awq", "gptq")]
)
def test_reported_models(tmp_path, pad, name):
    folder = at_small_size(tmp_path / "m", REPORTED[name])
    expected = logits(folder)
    assert_equal_to_rounding(Engine(folder, 1).run()["logits"], expected)
    for ranks in REPORTED[name].plans:
        pad(folder, "--tp", ranks, "--out", tmp_path / f"tp{ranks}")
        assert_equal_to_rounding(logits(tmp_path / f"tp{ranks}"), expected)


def test_gemma_without_its_tower_and_with_more_tokens(tmp_path, pad, planned):
    original, out = saved(tmp_path / "original", "gemma3"), tmp_path / "out"
    pad(original, "--tp", 3, "--text-only", "--pad-vocab", "--out", out)
    expected, actual = logits(original), logits(out)
    assert_equal_to_rounding(actual[:, :48], expected)
    assert_equal_to_rounding(actual[:, 48:], expected.mean(1, keepdims=True).repeat(144, 1))
    assert json.loads((out / "config.json").read_text())["architectures"] == ["Gemma3ForCausalLM"]
    assert not planned(out, 3)["needs_padding"]


@pytest.mark.parametrize("name", ["GemmaTokenizer", "PreTrainedTokenizerFast"])
def test_gemma_without_its_tower_reads_and_stops_as_before(tmp_path, pad, name):
    original, out = saved(tmp_path / "original", "gemma3"), tmp_path / "out"
    llama_tokenizers.converted(original)
    llama_tokenizers.write_settings(original, {})
    edit_json(original / "config.json", tokenizer_class=name, eos_token_id=[1, 6])
    (original / "generation_config.json").unlink()  # which would be copied
    pad(original, "--tp", 3, "--text-only", "--out", out)

    def seen(folder):
        model = auto_class(json.loads((folder / "config.json").read_text())).from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return model.generation_config.to_diff_dict(), llama_tokenizers.behaviour(tokenizer)

    assert seen(out) == seen(original)


def test_phis_limit_is_real(tmp_path, refusal):
    factors = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}
    folder = sample(tmp_path / "m", "phi3", rope_scaling=factors, head_dim=32)
    transformers.AutoConfig.from_pretrained(folder)
    assert "any but 6, by which it checks the rotary factors" in refusal(folder)
    edit_json(folder / "config.json", num_attention_heads=9, num_key_value_heads=3)
    with pytest.raises(Exception, match="short_factor field must have length"):
        transformers.AutoConfig.from_pretrained(folder)


def test_llamas_limit_is_real(tmp_path):
    folder = sample(tmp_path / "m", "llama", head_dim=32)
    edit_json(folder / "config.json", num_attention_heads=10)
    with pytest.raises(Exception, match="not a multiple of the number of attention heads"):
        transformers.AutoConfig.from_pretrained(folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "LlamaTokenizer"},
        {"tokenizer_class": "LlamaTokenizer", "pretraining_tp": None, "pad_token_id": 0},
        {"attention_bias": True},
        {"attention_bias": True, "mlp_bias": True},
        {"mlp_bias": True},
        {},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_a_stand_in_has_llamas_settings_and_logits(tmp_path, pad, planned, settings):
    original, out = sample(tmp_path / "m", "llama", "fp32", **settings), tmp_path / "out"
    pad(original, "--tp", 3, "--out", out)
    assert_equal_to_rounding(logits(out), logits(original))
    before, after = (transformers.AutoConfig.from_pretrained(each) for each in (original, out))
    assert after.model_type == ("seed_oss" if settings else "mistral")
    grown = {"num_attention_heads", "num_key_value_heads", "intermediate_size"}
    shared = (vars(before).keys() & vars(after).keys()) - grown - {"_name_or_path", "model_type"}
    assert {key: vars(after)[key] for key in shared if vars(after)[key] != vars(before)[key]} in (
        {},
        {"pretraining_tp": 1},
    )
    assert not any(value for key, value in vars(after).items() if key.endswith("_dropout"))
    assert not planned(out, 3)["needs_padding"]


@pytest.mark.parametrize("source", smollm2.SOURCES)
def test_smollm2(source, tmp_path_factory, tmp_path, pad):
    snapshot = smollm2.folder_from(source, tmp_path_factory)

    def tokens(folder):
        return transformers.AutoTokenizer.from_pretrained(folder).encode("Zero heads add nothing.")

    expected = logits(snapshot, tokens(snapshot))
    for ranks in (2, 4, 5, 8):  # on five, as a stand-in
        out = tmp_path / f"tp{ranks}"
        pad(snapshot, "--tp", ranks, "--out", out)
        assert_equal_to_rounding(logits(out, tokens(out)), expected)
        shutil.rmtree(out)
