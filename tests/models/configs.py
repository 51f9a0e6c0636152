"""Writes configs, and reads their parts with and without transformers."""

import json
from pathlib import Path
from unittest.mock import patch

from kernelproof.models import reading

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
