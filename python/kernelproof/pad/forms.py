"""The config and the tensor names under which a padded model loads."""

import copy
import re
from typing import Any

from kernelproof.pad.families import Family
from kernelproof.pad.geometry import Geometry
from kernelproof.pad.model import Model, text_config

MARKER = "kernelproof_pad"  # the key that a padded config gains
MARKER_SCHEMA = 1
_LANGUAGE_MODEL = re.compile(r"^(model\.language_model\.|language_model\.(model\.|(?=lm_head)))")
# What a multimodal config holds for the language model too.
_SHARED_KEYS = (
    *("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype"),
    *("quantization_config", "tie_word_embeddings", "transformers_version"),
)


def stand_in(model: Model, after: Geometry) -> Family | None:
    """The family that the padded model must be declared as, if its own would refuse it."""
    heads = after.num_attention_heads
    is_refused = heads != model.geometry.num_attention_heads and after.hidden_size % heads
    return model.family.stand_in if is_refused else None


def padded_config(
    config: dict[str, Any], model: Model, after: Geometry, ranks: int, text_only: bool
) -> dict[str, Any]:
    before = model.geometry
    padded = _text_only(config, model.family) if text_only else copy.deepcopy(config)
    text = text_config(padded)
    text.update(after.counts())
    if not after.kv_lora_rank:
        text["head_dim"] = after.head_dim  # or loaders divide hidden_size by the new head count
    origin: dict[str, Any] = {**before.counts()}
    if after.vocab_size != before.vocab_size:
        origin["vocab_size"] = before.vocab_size
        for table in (text, padded) if "vocab_size" in padded else (text,):
            table["vocab_size"] = after.vocab_size
    if other := stand_in(model, after):
        _declare_as(padded, model.family, other)
    if padded["model_type"] != config["model_type"]:
        origin["model_type"] = config["model_type"]
    if after != before or text_only:
        padded[MARKER] = {"schema": MARKER_SCHEMA, "tp": ranks, "before": origin}
    return padded


def declared_changes(config: dict[str, Any], padded: dict[str, Any]) -> dict[str, Any]:
    """What says that the padded model is of another kind than its source."""
    if padded["model_type"] == config["model_type"]:
        return {}
    keys = ("model_type", "architectures", "sliding_window", "max_position_embeddings")
    source = {**text_config(config), **config}
    return {
        key: padded[key] for key in keys if key in padded and source.get(key, ...) != padded[key]
    }


def text_only_name(name: str) -> str:
    """As the language model names a tensor or module when it stands alone."""
    return _LANGUAGE_MODEL.sub(lambda old: "model." if old[0] != "language_model." else "", name)


def _declare_as(config: dict[str, Any], family: Family, other: Family) -> None:
    config["model_type"] = other.model_types[0]
    if names := config.get("architectures"):
        with_head, bare = other.architectures
        config["architectures"] = [bare if name.endswith("Model") else with_head for name in names]
    # Mistral's defaults differ, and with layer_types transformers takes it for Ministral.
    config |= {key: value for key, value in family.defaults.items() if key not in config}
    config["sliding_window"] = None
    config.pop("layer_types", None)


def _text_only(config: dict[str, Any], family: Family) -> dict[str, Any]:
    alone = copy.deepcopy(text_config(config))
    alone |= {key: config[key] for key in _SHARED_KEYS if config.get(key) is not None}
    if "quantization_config" in alone:  # it lists modules by name
        alone["quantization_config"] = _renamed(alone["quantization_config"])
    return alone | {
        "model_type": family.model_types[-1],
        "architectures": [family.architectures[-1]],
    }


def _renamed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_renamed(key): _renamed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each) for each in value]
    return text_only_name(value) if isinstance(value, str) else value
