"""Which geometry the planner picks, and what it tells the user."""

import json
import subprocess
import sys

import pytest

from pad.checkpoints import DRAFTER_27B, HYBRID_27B, hollow, sample, sample_config

QWEN2_7B = sample_config(
    "qwen2",
    "bf16",
    hidden_size=3584,
    num_attention_heads=28,
    num_key_value_heads=4,
    intermediate_size=18944,
    vocab_size=152064,
)
SMALL_LLAMA = sample_config(
    "llama", "bf16", hidden_size=576, num_attention_heads=9, num_key_value_heads=3
) | {"intermediate_size": 1536}


def heads(plan):
    return plan["after"]["num_attention_heads"], plan["after"]["num_key_value_heads"]


@pytest.mark.parametrize(
    ("config", "tp", "flags", "expected"),
    [
        (QWEN2_7B, 8, [], (32, 4)),
        (QWEN2_7B, 8, ["--keep-group-size"], (56, 8)),
        (QWEN2_7B, 3, [], (42, 6)),
        (SMALL_LLAMA, 2, [], (12, 4)),
        (SMALL_LLAMA, 8, [], (16, 4)),
        (SMALL_LLAMA, 8, ["--keep-group-size"], (24, 8)),
        (SMALL_LLAMA, 5, [], (15, 5)),
    ],
)
def test_head_counts(tmp_path, planned, config, tp, flags, expected):
    assert heads(planned(hollow(tmp_path / "m", config), tp, *flags)["model"]) == expected


def test_a_llama_with_biases_has_a_form_for_five_ranks(tmp_path, planned):
    plan = planned(hollow(tmp_path / "m", SMALL_LLAMA | {"attention_bias": True}), 5)["model"]
    assert (heads(plan), plan["declared"]["model_type"]) == ((15, 5), "seed_oss")
    assert any("keeps this model's biases" in warning for warning in plan["warnings"])


def test_no_form_of_gemma_loads_on_five_ranks(tmp_path, refusal):
    config = sample_config("gemma3", "bf16", hidden_size=576)
    message = refusal(hollow(tmp_path / "m", config), tp=5)
    assert "no multiple of 5 divides 576" in message
    assert "allows: 2, 3, 4, 6, 8, 9, 12, 16" in message


def test_a_drafter_keeps_its_share_of_the_kv_cache(tmp_path, planned):
    target = hollow(tmp_path / "target", HYBRID_27B, "mxfp4")
    drafter = hollow(tmp_path / "drafter", DRAFTER_27B, "fp8-blocks")
    assert heads(planned(drafter, 3)["model"]) == (36, 9)

    plan = planned(target, 3, "--drafter", drafter, "--keep-group-size")
    assert list(plan["model"]["after"].values()) == [36, 6, 18, 54, 17472]
    assert list(plan["drafter"]["after"].values()) == [48, 12, 17664]
    assert plan["drafter"]["warnings"] == []

    [warning] = planned(target, 8, "--drafter", drafter)["drafter"]["warnings"]
    assert "on each rank the model's cache is 2 times" in warning


def test_blocks_are_never_torn(tmp_path, planned):
    """Three heads of 64 are a block and a half, so the groups cannot widen where floats can."""
    sizes = {"head_dim": 64, "num_attention_heads": 12, "num_key_value_heads": 4}
    assert heads(planned(sample(tmp_path / "a", **sizes), 8)["model"]) == (16, 4)
    blocked = sample(tmp_path / "b", storage="fp8-blocks", **sizes)
    assert heads(planned(blocked, 8)["model"]) == (48, 16)


def test_blocks_that_no_count_fits_are_refused(tmp_path, refusal):
    message = refusal(sample(tmp_path / "m", storage="fp8-blocks", head_dim=16))
    assert "whole quantisation blocks of k_proj (FP8 per 128x128 block)" in message


def test_intermediate(tmp_path, planned, refusal):
    folder = sample(tmp_path / "m", storage="mxfp4")
    assert planned(folder, 3)["model"]["after"]["intermediate_size"] == 384
    assert planned(folder, 3, "--intermediate", 576)["model"]["after"]["intermediate_size"] == 576
    assert "the next that fits is 576" in refusal(folder, "--intermediate", 480)
    assert "must be at least 224" in refusal(folder, "--intermediate", 192)


def test_the_report(tmp_path, pad, planned):
    folder = hollow(tmp_path / "[bold]model[red] :smile:", QWEN2_7B)
    lines = [" ".join(line.split()) for line in pad(folder, "--tp", 8).out.splitlines()]
    assert lines[0] == f"{folder}: Qwen2, bf16, 8 ranks"
    assert "query heads 28 32 4" in lines
    assert "1 3 of 4 1 of 1 2368 of 2368" in lines
    assert "self_attn.q_proj.weight 1 BF16 [3584, 3584] [4096, 3584] 3.7 MB" in lines

    plan = planned(folder, 8)
    assert (plan["schema"], plan["tp"], plan["needs_padding"]) == (1, 8, True)
    assert plan["model"]["added_bytes"] == 2 * 512 * (2 * 3584 + 1)
    assert plan["model"]["real_per_rank"]["num_attention_heads"] == [4, 3] * 4


@pytest.mark.parametrize("tp", [1, 2, 4])
def test_a_model_that_divides_needs_nothing(tmp_path, pad, tp):
    printed = pad(hollow(tmp_path / "m", QWEN2_7B), "--tp", tp, "--out", tmp_path / "out").out
    assert "needs no padding" in printed
    assert "Nothing was written" in printed
    assert "Warning" not in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("heads", "width", "tp", "expected"),
    [
        (32, 14336, 3, 14400),  # 4800 each, where 4779 would divide
        (32, 17408, 3, 17472),
        (32, 11008, 8, 11008),  # 1376 each: engines serve that, and nothing else needs a copy
        (28, 11008, 8, 11264),  # the heads need one
        (32, 14337, 1, 14337),
        (24, 14337, 3, 14400),
    ],
)
def test_each_rank_gets_whole_tiles_of_the_mlp(tmp_path, planned, heads, width, tp, expected):
    sizes = {"num_attention_heads": heads, "intermediate_size": width, "head_dim": 8}
    config = sample_config(
        "qwen3", "bf16", num_key_value_heads=heads // (7 if heads == 28 else 1), **sizes
    )
    assert (
        planned(hollow(tmp_path / "m", config), tp)["model"]["after"]["intermediate_size"]
        == expected
    )


def test_intermediate_sets_the_experts_width_where_no_layer_is_dense(tmp_path, planned):
    after = planned(sample(tmp_path / "m", "qwen3-moe"), 3, "--intermediate", 120)["model"]["after"]
    assert after["moe_intermediate_size"] == 120
    assert "intermediate_size" not in after


def test_the_vocabulary_is_left_to_the_engine(tmp_path, planned):
    plan = planned(sample(tmp_path / "m", "qwen3", vocab_size=128), 3)["model"]
    [warning] = plan["warnings"]
    assert "The vocabulary (128) does not split" in warning
    assert all(tensor["name"].startswith(("mlp.", "self_attn.")) for tensor in plan["tensors"])
    assert planned(sample(tmp_path / "even", "qwen3", vocab_size=127), 2)["model"]["warnings"] == []


def test_the_choices(tmp_path, pad, planned):
    folder = hollow(tmp_path / "m", QWEN2_7B)
    printed = pad(folder, "--json", tmp_path / "choices.json").out
    rows = {line.split()[0]: " ".join(line.split()) for line in printed.splitlines()[3:19]}
    assert list(rows) == [str(ranks) for ranks in range(1, 17)]
    assert rows["4"] == "4 28/4 18944 none 512 bytes none yes yes"
    assert rows["5"] == "5 35/5 19200 20.2 MB (0.8%) 512 bytes 25% --pad-vocab yes"
    assert rows["8"] == "8 32/4 18944 7.3 MB (0.3%) 512 bytes 100% yes yes"
    choices = json.loads((tmp_path / "choices.json").read_text())["choices"]
    assert choices[3] == planned(folder, 5)


def test_a_choice_with_no_plan_says_why(tmp_path, pad):
    printed = pad(sample(tmp_path / "m", "gemma3"), "--json", tmp_path / "choices.json").out
    assert ["5", "no", "plan"] in [line.split() for line in printed.splitlines()]
    five = json.loads((tmp_path / "choices.json").read_text())["choices"][3]
    assert "no multiple of 5 divides 192" in five["refused"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--tp", 0], "from 1 to 1024"),
        (["--tp", 10**12], "from 1 to 1024"),
        (["--out", "anywhere"], "--out needs --tp"),
        (["--intermediate", 384], "--intermediate needs --tp"),
        (["--tp", 3, "--text-only"], "--text-only is for Gemma-3"),
        (["--tp", 3, "--pad-vocab", "--drafter", "any"], "does not go with --drafter"),
        (["--self-check"], "takes only --tp"),
    ],
)
def test_wrong_arguments(model, pad, args, expected):
    assert expected in pad(model, *args, status=2).err


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import radiance_tp3pad, kernelproof.cli.pad", ["torch", "numpy", "ml_dtypes", "rich"]),
        ("from kernelproof.cli import main; assert not main(sys.argv[1:])", ["torch", "ml_dtypes"]),
    ],
)
def test_imports_stay_light(model, tmp_path, code, unwanted):
    script = f"import sys; sys.modules.update(dict.fromkeys({unwanted})); {code}"
    args = ["pad", model, "--tp", "3", "--out", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-c", script, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
