"""Whether a Llama's tokenizer stays the same when its config says Mistral.

For a Llama, transformers 5 loads the class that the checkpoint names, and most classes rebuild the
pipeline in their own way. For Mistral it ignores that name, and takes tokenizer.json as written.
"""

import json
import os
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.pad import hub
from kernelproof.pad.checkpoint import Checkpoint
from kernelproof.pad.files import open_source

_SETTINGS = "tokenizer_config.json"
_AS_WRITTEN = (None, "PreTrainedTokenizerFast", "TokenizersBackend")
_SENTENCEPIECE = ("LlamaTokenizer", "LlamaTokenizerFast")


def is_same_as_mistral(checkpoint: Checkpoint) -> bool:
    folder = checkpoint.folder
    try:
        # Not parse_object: these files are edited by hand, and transformers lets a key repeat.
        settings = json.loads(_read(folder, _SETTINGS) or "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{folder / _SETTINGS} is not valid JSON: {error}") from error
    if not isinstance(settings, dict):
        raise UsageError(f"{folder / _SETTINGS} is not a JSON object")
    if settings.get("auto_map") or _read(folder, "tekken.json"):  # Mistral would prefer that file
        return False
    name = settings.get("tokenizer_class") or checkpoint.config.get("tokenizer_class")
    if name in _SENTENCEPIECE:
        # DeepSeek's Llamas name this class by mistake, and transformers makes them an exception.
        return b'"ByteLevel"' in _read(folder, "tokenizer.json")
    return name in _AS_WRITTEN


def _read(folder: Path, name: str) -> bytes:
    """Empty if there is no such file."""
    if hub.is_name(folder):
        return hub.read_if_present(folder, name)
    if not os.path.lexists(folder / name):
        return b""
    with open_source(folder / name) as file:
        return file.read()
