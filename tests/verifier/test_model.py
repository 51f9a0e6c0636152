"""--model and --tp, on the configs that transformers writes."""

import json
from pathlib import Path

import pytest

from kernelproof.verify.select import Selection, every_case
from verifier.tools import norm_file, write

LLAMA = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rms_norm_eps": 1e-5,
}


def cases_of(config, ranks=None):
    write("config.json", config if isinstance(config, str) else json.dumps(config))
    return every_case(Selection(model=Path(), tp=ranks))


def sizes(cases, op, start=-1):
    return {case.shape[start:] for case in cases if case.op == op}


@pytest.mark.parametrize(("ranks", "heads", "kv_heads"), [(None, 12, 2), (2, 6, 1), (4, 3, 1)])
def test_one_ranks_shapes(cli, ranks, heads, kv_heads):
    cases = cases_of(LLAMA, ranks)
    assert sizes(cases, "fused_add_rms_norm") == {(576,)}
    assert sizes(cases, "silu_and_mul") == {(1536 // (ranks or 1),)}
    assert sizes(cases, "reshape_paged_cache", -2) == {(kv_heads, 64)}
    for op in ("rotary_embedding", "attention", "paged_attention"):
        assert sizes(cases, op, -2) == {(heads, 64)}
    assert {c.params["group"] for c in cases if c.op == "attention"} == {heads // kv_heads}
    assert not sizes(cases, "moe_fused_topk")


def test_the_configs_of_real_families(cli):
    import transformers

    def of(name, ranks=None):
        return cases_of(getattr(transformers, name)().to_json_string(use_diff=False), ranks)

    def params(cases, op):
        return next(case.params for case in cases if case.op == op)

    deepseek = of("DeepseekV3Config", 8)
    assert sizes(deepseek, "rms_norm") == {(7168,), (1536,), (512,)}
    assert sizes(deepseek, "silu_and_mul") == {(2048 // 8,), (18432 // 8,)}
    assert sizes(deepseek, "rotary_embedding", -2) == {(16, 64)}
    assert sizes(deepseek, "reshape_paged_cache", -2) == {(1, 576)}
    assert (16, 576) in sizes(deepseek, "paged_attention", -2)
    assert params(deepseek, "moe_fused_topk")["scoring"] == "sigmoid"
    assert sizes(of("MixtralConfig"), "moe_fused_topk") == {(8,)}
    assert params(of("Qwen2MoeConfig"), "moe_fused_topk")["renormalize"] is False
    assert params(of("GlmConfig"), "rotary_embedding")["rotated"] == 64
    assert sizes(of("Gemma3Config"), "attention") == {(256,)}  # nested in text_config
    attending = [case.params for case in of("GptOssConfig") if case.op == "attention"]
    assert any(each.get("sink") and each.get("window") == 128 for each in attending)


def test_a_models_case_runs_and_replays(cli):
    Path("model dir").mkdir()
    Path("model dir/config.json").write_text(json.dumps(LLAMA), "utf-8-sig")
    words = ("--model", "model dir", "--tp", 2, "--only", "rms_norm", "--skip", "fused,hardening")
    run = cli.verify("--impl", norm_file("y *= 1 + (y.shape == (512, 576))"), *words)
    [failed] = [row for row in run.rows if row["status"] != "GREEN"]
    assert failed["name"] == "rms_norm/llama-tp2-prefill/bf16"
    assert cli.typed(failed["replay"], "--no-shrink").status == 1


@pytest.mark.parametrize(
    ("config", "flags", "said"),
    [
        (LLAMA, ["--tp", 5], "--tp 5 does not divide 12 heads or 2 KV heads or an MLP width"),
        (LLAMA, ["--tp", 3], "`kernelproof pad MODEL_DIR --tp 3`"),
        (LLAMA, ["--tp", 0], "1 rank or more"),
        ({}, [], "has no hidden_size"),
        ([], [], "is not a JSON object"),
        ({**LLAMA, "hidden_size": "576"}, [], "hidden_size is '576'"),
        ({**LLAMA, "hidden_size": 10**12}, [], "expected a whole number from 1 to"),
        ({**LLAMA, "num_key_value_heads": 5}, [], "do not divide among 5 KV heads"),
        ({**LLAMA, "rms_norm_eps": float("nan")}, [], "rms_norm_eps is nan"),
        ({**LLAMA, "num_experts": 4, "num_experts_per_tok": 5}, [], "from 1 to 4"),
    ],
)
def test_refusals(cli, config, flags, said):
    run = cli("list", "--model", write("config.json", json.dumps(config)), *flags)
    assert (run.status, said in run.err) == (2, True), run.err


def test_flags_that_lead_nowhere(cli):
    assert "config.json is missing" in cli("list", "--model", ".").err
    assert "--tp needs --model" in cli("list", "--tp", 2).err
