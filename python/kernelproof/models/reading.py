"""From a config to a model's parts: by a trace if transformers allows one, else by its family."""

import importlib.metadata
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.models import families, parts
from kernelproof.models.config import MOST_HEADS, MOST_LAYERS, MOST_TOKENS, MOST_WIDTH, Config
from kernelproof.models.families import FAMILIES
from kernelproof.models.parts import Anatomy, Framework, Layer, Part, Uncovered, by_layer
from kernelproof.models.quantised import Quantisation
from kernelproof.models.ranks import one_rank
from kernelproof.numerics.formats import BF16, BY_LIBRARY_NAME, FLOATS
from kernelproof.pad import hub
from kernelproof.pad.checkpoint import CONFIG, read_config
from kernelproof.pad.families import is_padded_as_seed_oss, with_llamas_classes
from kernelproof.pad.files import read_json

# Of the sizes that decide how long transformers takes to build a model, by the end of their keys.
_LIMITS = {
    **dict.fromkeys(("_layers", "n_layer"), MOST_LAYERS),
    **dict.fromkeys(("_heads", "n_head"), MOST_HEADS),
    **dict.fromkeys(("hidden_size", "intermediate_size", "n_embd", "d_model", "_dim"), MOST_WIDTH),
    "_experts": 1 << 14,
    "vocab_size": MOST_TOKENS,
}
_CLASS_ENDINGS = ("ForCausalLM", "ForConditionalGeneration", "Model", "TextModel")
_WEIGHTS = (".safetensors", ".gguf", ".bin")
_TOWERS = {"vision_config": "vision tower", "audio_config": "audio tower"}
_DRAFTERS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")


def read_model(path: Path, ranks: int = 1) -> Anatomy:
    """`path` is a config, or the folder that holds config.json. The sizes are one rank's."""
    config = _config_at(path)
    entries = config.entries
    if is_padded_as_seed_oss(entries):  # the engines run it as Llama
        entries = with_llamas_classes(entries) | {"model_type": "llama"}
    anatomy = _whole(config.place, json.dumps(entries), installed_transformers())
    anatomy = one_rank(anatomy, config, path, ranks) if ranks > 1 else anatomy
    folder = path if path.is_dir() else path.parent if path.name == CONFIG else None
    has_experts = any(isinstance(part, parts.Experts) for part in anatomy.parts)
    stored = Quantisation.of(config, folder, has_experts)
    served = [
        (layer, each)
        for layer, own in anatomy.layers.items()
        for part in own
        for each in stored.applied(
            _as_served(part, stored.has_fp8_cache), layer, own, anatomy.hidden
        )
    ]
    return replace(anatomy, layers=by_layer(served))


def _config_at(path: Path) -> Config:
    if path.is_dir():
        return Config(str(path / CONFIG), read_config(path))
    if hub.is_name(path) and path.suffix != ".json":
        raise UsageError(
            f"{path} is missing. For a model on the Hub, give the file that "
            f"`hf download {path.as_posix().replace('@', ' --revision ')} {CONFIG}` names"
        )
    if path.suffix in _WEIGHTS:
        raise UsageError(f"{path} holds weights: give the model's {CONFIG}, or its folder")
    return Config(str(path), read_json(path))


def installed_transformers() -> str:
    """Its version, if it and torch are there. Before 5.0, a model's parts have no interfaces."""
    try:
        version, _ = map(importlib.metadata.version, ("transformers", "torch"))
    except importlib.metadata.PackageNotFoundError:
        return ""
    return version if int(version.partition(".")[0]) >= 5 else ""


@lru_cache(maxsize=4)
def _whole(place: str, text: str, transformers: str) -> Anatomy:
    config = Config(place, json.loads(text))
    model_type, inner = config.get("model_type"), config.language_model()
    if not isinstance(model_type, str):
        raise UsageError(f"{place} has no model_type, so it is not a Hugging Face config")
    _check_limits(config)
    # The family comes first even before a trace, as its errors name the key.
    family = FAMILIES.get(model_type) or FAMILIES.get(str(inner.get("model_type")))
    found = families.parts_of(config, family) if family else None
    classes = [family.stem + ending for ending in _CLASS_ENDINGS] if family else []
    notes, why_not = [], "tracing it needs torch, and transformers 5 or later"
    if transformers:
        try:
            from kernelproof.models.trace import building

            found = building.traced(config.entries)
            classes = building.classes_for(model_type, inner.get("model_type"))
            notes.append(f"Traced with transformers {transformers}.")
        except Exception as error:  # a config can make it fail in any way
            said = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            why_not = f"transformers {transformers} cannot run it ({said})"
    if found is None:
        raise UsageError(
            f"{place}: the parts of model_type {model_type[:60]!r} are unknown, as {why_not}. "
            f"These need no trace: {', '.join(FAMILIES)}."
        )
    notes = notes or [f"Read as its family, as {why_not}."]
    if config.get("auto_map"):
        notes.append("The checkpoint's own code is never run, and may compute something else.")

    hidden, placed = found
    dtypes = (each.get(key) for each in (inner, config) for key in ("dtype", "torch_dtype"))
    dtype = BY_LIBRARY_NAME.get(str(next(filter(None, dtypes), "")), BF16)
    return Anatomy(
        re.sub(r"[^\w.-]", "_", str(inner.get("model_type") or model_type))[:40],
        hidden,
        by_layer([*placed, *_beside_the_text(config, classes)]),
        dtype if dtype in FLOATS else BF16,
        tuple(notes),
    )


def _check_limits(config: Config) -> None:
    for key, value in config.entries.items():
        if isinstance(value, dict):
            _check_limits(config.table(key))
        most = next((most for ending, most in _LIMITS.items() if key.endswith(ending)), None)
        if most and type(value) is int and value > most:
            raise config.wrong(key, f"a whole number from 1 to {most}")


def _beside_the_text(config: Config, classes: Sequence[str]) -> Iterator[tuple[Layer, Part]]:
    yield from ((None, Framework(name)) for key, name in _TOWERS.items() if config.get(key))
    if any(config.language_model().get(key) for key in _DRAFTERS):
        yield None, Framework("layers that draft further tokens")
    known = {name.lower() for name in classes}
    for name in config.listed("architectures", str):
        if name.lower() not in known:  # others borrow a model_type, and change the layers
            why = f"{name[:60]} is not a class of its model_type, so its layers may be others"
            yield None, Uncovered("architecture", why)


def _as_served(part: Part, is_cache_fp8: bool) -> list[Part]:
    """With the cache that an engine adds, unless it is past a limit of our ops."""
    served = [Uncovered(part.kind, f"{part}: {limit}") if (limit := part.past_limit()) else part]
    if isinstance(part, parts.Attention) and part.latent:
        served.insert(0, parts.LatentCache(part.latent, part.rotated, is_cache_fp8))
    elif isinstance(part, parts.Attention):
        served.insert(0, parts.Cache(part.kv_heads, part.head_size, part.value_size, is_cache_fp8))
    return served
