"""What the plan says of each engine."""

import json

import pytest

from pad.checkpoints import edit_json, hollow, sample, sample_config

TOWER = {"vision_config": {"num_heads": 16, "intermediate_size": 4304}}


@pytest.fixture
def verdicts(pad):
    def run(folder, tp, *args):
        lines = pad(folder, "--tp", tp, *args).out.splitlines()
        return [line.partition(": ")[2] for line in lines if line.startswith(("vLLM ", "SGLang "))]

    return run


@pytest.mark.parametrize(
    ("family", "storage", "changes", "tp", "vllm", "sglang"),
    [
        ("qwen2", "awq", {}, 3, "will load.", "will load."),
        ("qwen2", "bf16", {"vocab_size": 128}, 3, "(pad with --pad-vocab)", "will load."),
        ("mixtral", "bf16", {}, 3, "will load.", "would take 21 for 32"),
        ("mixtral", "bf16", {}, 2, "will load.", "will load."),
        ("qwen3-moe", "bf16", {}, 4, "than the 3 experts", "than the 3 experts"),
        ("glm4.5", "bf16", {}, 4, "will load.", "than the 3 experts"),
        ("qwen3-moe", "bf16", {"stacked_experts": True}, 3, "will load.", "only one by one"),
        ("mixtral", "bf16", {"stacked_experts": True}, 2, "only one by one", "only one by one"),
        ("qwen2", "gptq-act-order", {}, 3, "activation order", "only symmetric GPTQ"),
        ("qwen3.5", "bf16", TOWER, 3, "with --mm-encoder-tp-mode data", "with --mm-enable-dp-enc"),
        ("qwen3.5", "bf16", TOWER, 4, "will load.", "will load."),
    ],
)
def test_verdicts(tmp_path, verdicts, family, storage, changes, tp, vllm, sglang):
    folder = sample(tmp_path / "m", family, storage, **{"vocab_size": 192} | changes)
    for verdict, expected in zip(verdicts(folder, tp), (vllm, sglang), strict=True):
        assert expected in verdict
        assert verdict.startswith("will load") == expected.startswith(("will load", "with"))


def test_a_width_that_was_asked_for_may_suit_no_kernel(tmp_path, verdicts):
    folder = hollow(tmp_path / "m", sample_config("mistral", "bf16", intermediate_size=14336))
    assert "each rank's MLP width is 4779" in verdicts(folder, 3, "--intermediate", 14337)[1]


def test_the_options_that_a_verdict_names_make_it_load(tmp_path, verdicts, planned):
    folder = sample(tmp_path / "m", "gemma3")
    edit_json(
        folder / "config.json",
        model_type="gemma3",
        text_config=sample_config("gemma3", "bf16"),
        vision_config={"num_attention_heads": 16},
    )
    engines = planned(folder, 3)["model"]["engines"]
    options = [each["option"] for each in engines["vLLM"]["obstacles"]]
    assert options == ["--pad-vocab", "--text-only"]
    assert not engines["SGLang"]["loads"]
    assert verdicts(folder, 3, *options) == ["will load."] * 2


def test_text_only_renames_the_modules_that_the_quantisation_lists(tmp_path, pad):
    folder, text = sample(tmp_path / "m", "gemma3"), sample_config("gemma3", "bf16")
    kept = ["language_model.lm_head", "model.language_model.layers.0.mlp.up_proj"]
    settings = {"quant_method": "fp8", "ignored_layers": kept}
    edit_json(
        folder / "config.json", model_type="gemma3", text_config=text, quantization_config=settings
    )
    assert "takes no images" in pad(folder, "--tp", 1, "--text-only", "--out", tmp_path / "out").out
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config["quantization_config"]["ignored_layers"] == [
        "lm_head",
        "model.layers.0.mlp.up_proj",
    ]


@pytest.mark.parametrize(
    ("family", "storage", "tp", "expected"),
    [
        ("qwen3-moe", "bf16", 3, None),
        ("qwen3-moe", "fp8-blocks", 2, "--enable-expert-parallel"),
        ("gpt-oss", "mxfp4", 2, "widen gpt-oss's MXFP4 experts themselves"),
        ("qwen3.5", "bf16", 5, "cannot speculate with the MTP layers"),
        ("qwen3.5", "bf16", 3, None),
        ("qwen2", "bf16", 4, "ignores head_dim, and would take 24 for 32"),
        ("qwen2", "bf16", 2, None),
        ("qwen3", "bf16", 4, None),
    ],
)
def test_warnings(tmp_path, planned, family, storage, tp, expected):
    folder = sample(tmp_path / "m", family, storage, vocab_size=960)
    warnings = planned(folder, tp)["model"]["warnings"]
    assert [expected in warning for warning in warnings] == [True] * bool(expected)
