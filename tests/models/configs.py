"""Writes configs, and reads their parts with and without transformers."""

import json
from pathlib import Path
from unittest.mock import patch

from kernelproof.models import reading
from models import published

LLAMA = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "vocab_size": 1000,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
}
TINY = {"hidden_size": 128, "num_hidden_layers": 4, "vocab_size": 500, "intermediate_size": 256}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 64}
FP8 = {"quantization_config": published.DEEPSEEK_V3["quantization_config"]}
SMALL = {
    "qwen3.5": {
        "model_type": "qwen3_5_moe_text",
        **TINY,
        **HEADS,
        "head_dim": 256,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "num_experts": 12,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 32,
    },
    "deepseek-v3": {
        **published.DEEPSEEK_V3,
        **TINY,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "q_lora_rank": 256,
        "moe_intermediate_size": 128,
        "n_routed_experts": 32,
    },
    "gpt-oss": {**published.GPT_OSS, **TINY, **HEADS, "layer_types": None, "swiglu_limit": 2.0},
    "gemma-2": {"model_type": "gemma2", **TINY, **HEADS, "sliding_window": 100},
}


def saved(config, name="config.json"):
    Path(name).write_text(json.dumps(config))
    return Path(name)


def without_transformers():
    return patch.object(reading, "installed_transformers", lambda: "")


def traced(config):
    reading._whole.cache_clear()  # a test may have changed the model's code
    anatomy = reading.read_model(saved(config))
    assert anatomy.notes[0].startswith("Traced"), anatomy.notes
    return anatomy


def as_its_family(config, ranks=1):
    with without_transformers():
        return reading.read_model(saved(config), ranks)


def every(anatomy, kind):
    return [part for part in anatomy.parts if isinstance(part, kind)]


def default_config(model_type, **changes):
    import transformers

    return json.loads(transformers.CONFIG_MAPPING[model_type](**changes).to_json_string(False))
