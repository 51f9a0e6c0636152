"""Real models' plans, and their proofs at small size."""

import json

import pytest

from kernelproof.pad.proof.check import TOLERANCE, prove
from pad.checkpoints import DEEPSEEK_V3, hollow
from pad.reported import REPORTED, at_small_size


@pytest.mark.parametrize("name", REPORTED)
def test_planned_at_full_size_and_proved_at_small(tmp_path, planned, name):
    model = REPORTED[name]
    full = hollow(tmp_path / "full", model.config, model.storage)
    small = at_small_size(tmp_path / "small", model)
    for ranks, expected in model.plans.items():
        assert tuple(planned(full, ranks)["model"]["after"].values()) == expected
        plan = planned(small, ranks)
        assert plan["needs_padding"]
        assert tuple(plan["model"]["after"].values())[:2] == expected[:2]
        assert prove(small, ranks) < TOLERANCE


def test_deepseek_v3(tmp_path, planned):
    config = DEEPSEEK_V3 | {"num_hidden_layers": 4}
    plan = planned(hollow(tmp_path / "m", config, "fp8-blocks", shards=3), 3)["model"]
    # 43 heads of 192 would end inside a block.
    assert list(plan["after"].values()) == [132, 132, 18432, 2304]
    assert plan["kv_bytes_per_token"] == {"before": 5 * 1152, "per_rank": 5 * 1152}
    [down] = [t for t in plan["tensors"] if t["name"] == "mlp.experts.*.down_proj.weight"]
    assert (down["count"], down["after"]) == (2 * 256, [7168, 2304])
    assert not any(".gate." in tensor["name"] for tensor in plan["tensors"])


def test_llama_is_declared_as_mistral_only_where_it_must_be(tmp_path, pad, planned):
    names = {"architectures": ["LlamaForCausalLM"], "layer_types": ["full_attention"]}
    model = REPORTED["Llama-70B"]
    folder = at_small_size(tmp_path / "m", model._replace(sizes=model.sizes | names))
    assert planned(folder, 2)["model"]["declared"] == {}
    printed = pad(folder, "--tp", 3, "--out", tmp_path / "out").out
    assert (
        'will say model_type: "mistral", architectures: ["MistralForCausalLM"], '
        "sliding_window: null, max_position_embeddings: 2048."
    ) in printed
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert "layer_types" not in config
    assert config["kernelproof_pad"]["before"]["model_type"] == "llama"
