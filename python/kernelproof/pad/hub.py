"""A checkpoint on the Hugging Face Hub: its config and headers, without its weights."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.checkpoint import CONFIG, Checkpoint, gather
from kernelproof.pad.files import parse_object
from kernelproof.pad.header import Header, checked_tensor

_NAME = re.compile(r"(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\S+))?", re.ASCII)


def is_name(place: Path) -> bool:
    """OWNER/NAME or OWNER/NAME@REVISION. Under a folder that exists, it is a mistyped path."""
    name = _NAME.fullmatch(place.as_posix())
    return bool(name and not os.path.lexists(name["owner"]))


def read_config(place: Path) -> dict[str, Any]:
    with _asking(place) as (hub, repo, revision):
        saved = Path(hub.hf_hub_download(repo, CONFIG, revision=revision))
        return parse_object(saved.read_bytes(), str(place / CONFIG))


def read_if_present(place: Path, name: str) -> bytes:
    with _asking(place) as (hub, repo, revision):
        try:
            return Path(hub.hf_hub_download(repo, name, revision=revision)).read_bytes()
        except (hub.utils.EntryNotFoundError, hub.utils.HfHubHTTPError) as error:
            # The client words a mirror's bare 404 as it does a lost connection.
            response = getattr(error.__cause__ or error, "response", None)
            if getattr(response, "status_code", None) != HTTPStatus.NOT_FOUND:
                raise
            return b""


def read_checkpoint(place: Path, config: dict[str, Any]) -> Checkpoint:
    with _asking(place) as (hub, repo, revision):
        found = hub.get_safetensors_metadata(repo, revision=revision)
    shards = {}
    for shard, file in sorted(found.files_metadata.items()):
        entries = (
            (name, {"dtype": t.dtype, "shape": list(t.shape), "data_offsets": list(t.data_offsets)})
            for name, t in file.tensors.items()
        )
        tensors = (checked_tensor(place / shard, name, entry, 0) for name, entry in entries)
        shards[shard] = Header(tuple(tensors), {})
    return gather(place, config, None, shards, found.weight_map)


@contextmanager
def _asking(place: Path) -> Iterator[tuple[Any, str, str | None]]:
    try:
        import huggingface_hub
    except ImportError as error:
        raise UsageError(
            f"{place} is not a folder. To plan from a Hub name, run `pip install huggingface_hub`"
        ) from error
    repo, _, revision = place.as_posix().partition("@")
    try:
        yield huggingface_hub, repo, revision or None
    except UsageError:
        raise
    except Exception as error:  # its own errors and its HTTP client's have no other common base
        cause = " ".join(str(error.__cause__ or error).split()) or type(error).__name__
        raise UsageError(
            f"{place} is not a folder, and cannot be read from the Hub: {cause} "
            "(A gated or private model needs `hf auth login`.)"
        ) from error
