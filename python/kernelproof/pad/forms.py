"""The config and the tensor names under which a padded model loads."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from kernelproof.pad.families import (
    LLAMA,
    LLAMA_AS_SEED_OSS,
    MARKER,
    MISTRAL,
    Family,
    with_llamas_classes,
)
from kernelproof.pad.geometry import Geometry
from kernelproof.pad.model import Model, text_config

MARKER_SCHEMA = 1
_LANGUAGE_MODEL = re.compile(r"^(model\.language_model\.|language_model\.(model\.|(?=lm_head)))")
# What a multimodal config holds for the language model too.
_SHARED_KEYS = (
    *("bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype"),
    *("quantization_config", "tie_word_embeddings", "transformers_version", "tokenizer_class"),
)
# A stand-in is told Llama's defaults, where its own differ.
_MISTRAL_DEFAULTS: dict[str, object] = {"max_position_embeddings": 2048}
_SEED_OSS_DEFAULTS = _MISTRAL_DEFAULTS | {
    "attention_bias": False,
    "attention_dropout": 0.0,
    "pretraining_tp": 1,
}
_SEED_OSS_TOKENS = {"bos_token_id": 1, "pad_token_id": None}
# With more tokens than this, transformers takes an older Mistral's tokenizer to be faulty. It then
# urges fix_mistral_regex, or obeys that key in tokenizer_config.json, and either changes the ids.
_SUSPECT_VOCABULARY = 100_000
_FROM_VERSION_5 = re.compile(r"(?!5\.0\.0\D)([5-9]|\d\d+)\.")  # 5.0.0rc1 is older


def needs_stand_in(model: Model, after: Geometry) -> bool:
    """Whether its own config would refuse the padded model."""
    heads = after.num_attention_heads
    has_grown = heads != model.geometry.num_attention_heads
    return model.family is LLAMA and has_grown and after.hidden_size % heads != 0


def padded_config(
    config: dict[str, Any],
    model: Model,
    after: Geometry,
    ranks: int,
    text_only: bool,
    stand_in: Family | None,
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
    if stand_in is MISTRAL:
        _declare_as_mistral(padded)
    elif stand_in is LLAMA_AS_SEED_OSS:
        _declare_as_seed_oss(padded)
    if padded["model_type"] != config["model_type"]:
        origin["model_type"] = config["model_type"]
    if after != before or text_only:
        padded = with_llamas_classes(padded)
        padded[MARKER] = {"schema": MARKER_SCHEMA, "tp": ranks, "before": origin}
    return padded


def declared_changes(config: dict[str, Any], padded: dict[str, Any]) -> dict[str, Any]:
    """What says that the padded model is of another kind than its source."""
    if all(padded.get(key) == config.get(key) for key in ("model_type", "architectures")):
        return {}
    keys = (
        *("model_type", "architectures", "sliding_window", *_SEED_OSS_DEFAULTS, *_SEED_OSS_TOKENS),
        *("attention_out_bias", "residual_dropout", "transformers_version"),
    )
    source = {**text_config(config), **config}
    return {
        key: padded[key] for key in keys if key in padded and source.get(key, ...) != padded[key]
    }


def text_only_name(name: str) -> str:
    """As the language model names a tensor or module when it stands alone."""
    return _LANGUAGE_MODEL.sub(lambda old: "model." if old[0] != "language_model." else "", name)


def _declare_as_mistral(config: dict[str, Any]) -> None:
    _declare(config, MISTRAL, _MISTRAL_DEFAULTS)
    if names := config.get("architectures"):
        with_head, bare = MISTRAL.architectures
        config["architectures"] = [bare if name.endswith("Model") else with_head for name in names]
    config["sliding_window"] = None
    config.pop("layer_types", None)  # or transformers takes it for Ministral
    is_older = not _FROM_VERSION_5.match(str(config.get("transformers_version")))
    if is_older and config["vocab_size"] > _SUSPECT_VOCABULARY:
        config["transformers_version"] = "5.0.0"


def _declare_as_seed_oss(config: dict[str, Any]) -> None:
    """Like Llama, this model_type has biases and no tokenizer of its own.

    Engines go by `architectures`, and SGLang has no Seed-OSS, so that still says Llama.
    """
    _declare(config, LLAMA_AS_SEED_OSS, _SEED_OSS_DEFAULTS)
    config |= {key: value for key, value in _SEED_OSS_TOKENS.items() if key not in config}
    config |= {"attention_out_bias": config["attention_bias"], "residual_dropout": 0.0}


def _declare(config: dict[str, Any], stand_in: Family, defaults: Mapping[str, object]) -> None:
    config["model_type"] = stand_in.model_types[0]
    config |= {key: value for key, value in defaults.items() if config.get(key) is None}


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
