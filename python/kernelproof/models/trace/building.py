"""Builds transformers' model on the meta device. A checkpoint's own code never runs."""

import contextlib
import json
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from kernelproof.models.parts import Layer, Part
from kernelproof.models.trace.survey import survey

_IGNORED = ("auto_map", "configuration_files", "quantization_config")


def classes_for(*model_types: object) -> list[str]:
    """The names of their models in transformers."""
    tables = (table for name, table in vars(modeling_auto).items() if name.endswith("_NAMES"))
    found = (t.get(str(name), ()) for t in tables if isinstance(t, Mapping) for name in model_types)
    return [name for names in found for name in ([names] if isinstance(names, str) else names)]


def traced(entries: Mapping[str, Any]) -> tuple[int, list[tuple[Layer, Part]]]:
    """Its hidden size and its parts."""
    with _quietly(), _on_one_thread(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = _built(entries).eval()
        return model.get_input_embeddings().weight.shape[-1], survey(model)


def _built(entries: Mapping[str, Any]) -> Any:
    if entries["model_type"] not in transformers.CONFIG_MAPPING:
        raise LookupError("it has no such model_type")
    with tempfile.TemporaryDirectory() as folder:  # which holds no code, and no other config
        kept = {key: value for key, value in entries.items() if key not in _IGNORED}
        Path(folder, "config.json").write_text(json.dumps(kept))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    text, causal = config.get_text_config(decoder=True), transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    auto: Any = transformers.AutoModelForCausalLM
    if type(text) in causal:
        config = text
    elif type(config) not in causal:
        auto = transformers.AutoModelForImageTextToText
        if type(config) not in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
            raise LookupError("it is no causal language model")
    with torch.device("meta"):
        return auto.from_config(
            config,
            trust_remote_code=False,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
        )


@contextlib.contextmanager
def _on_one_thread() -> Iterator[None]:
    """The ops are small, and on a busy host more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Its advice is about loading and running a model, which the user is not doing."""
    logging: Any = transformers.logging
    level = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.set_verbosity(level)
