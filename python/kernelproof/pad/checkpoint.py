"""A checkpoint folder: its config, and the header of every shard."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.files import read_json
from kernelproof.pad.header import Header, Tensor, read_header

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
_NUMBERED_SHARD = re.compile(r"(.*-)(\d{5})-of-(\d{5})\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    index: dict[str, Any] | None
    shards: dict[str, Header]  # by path within the folder
    tensors: dict[str, Tensor]


def read_config(folder: Path) -> dict[str, Any]:
    if not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder: give the one that holds {CONFIG}")
    if not os.path.lexists(folder / CONFIG) and (snapshots := sorted(folder.glob("snapshots/*"))):
        raise UsageError(f"{folder} is a Hugging Face cache entry: give a snapshot, {snapshots[0]}")
    return read_json(folder / CONFIG)


def read_checkpoint(folder: Path, config: dict[str, Any]) -> Checkpoint:
    index = read_json(folder / INDEX) if os.path.lexists(folder / INDEX) else None
    homes = {} if index is None else _weight_map(folder / INDEX, index)
    names = sorted(set(homes.values())) or _shards_without_index(folder)
    if SINGLE_FILE not in names and os.path.lexists(folder / SINGLE_FILE):
        raise UsageError(
            f"{folder} has {SINGLE_FILE}, which transformers loads, and {INDEX}, which names other "
            "files: remove the one that is out of date"
        )
    shards = {name: read_header(folder / name) for name in names}
    return gather(folder, config, index, shards, homes)


def gather(
    folder: Path,
    config: dict[str, Any],
    index: dict[str, Any] | None,
    shards: dict[str, Header],
    homes: dict[str, str],
) -> Checkpoint:
    """`homes` is where the index says that each tensor lies."""
    tensors: dict[str, Tensor] = {}
    found_in: dict[str, str] = {}
    for shard, header in shards.items():
        for tensor in header.tensors:
            if (first := found_in.setdefault(tensor.name, shard)) != shard:
                raise UsageError(f"{folder}: tensor {tensor.name!r} is in {first} and in {shard}")
            tensors[tensor.name] = tensor
    for name, shard in homes.items():
        if found_in.get(name) != shard:
            raise UsageError(f"{folder / INDEX} puts {name!r} in {shard}, which does not hold it")
    return Checkpoint(folder, config, index, shards, tensors)


def _weight_map(path: Path, index: dict[str, Any]) -> dict[str, str]:
    homes = index.get("weight_map")
    if not homes or not isinstance(homes, dict) or not all(type(s) is str for s in homes.values()):
        raise UsageError(f"{path} needs a weight_map from tensor names to file names")

    # Names are judged, not where they lead: in a Hugging Face cache every file is a link out.
    normalised = {}
    for shard in set(homes.values()):
        name = PureWindowsPath(shard)  # it knows both separators, and drives
        if name.anchor or ".." in name.parts:
            raise UsageError(f"{path} names a file outside the folder: {shard!r}")
        if name.suffix != ".safetensors" or not shard.isprintable():
            raise UsageError(f"{path} names {shard!r}, which is not a .safetensors file")
        normalised[shard] = str(PurePosixPath(*name.parts))
    return {name: normalised[shard] for name, shard in homes.items()}


def _shards_without_index(folder: Path) -> list[str]:
    names = {path.name for path in folder.glob("[!.]*.safetensors")}
    if not names:
        raise UsageError(
            f"{folder} has no .safetensors file: download the weights, or convert them"
        )
    if SINGLE_FILE in names:
        return [SINGLE_FILE]

    # A numbered shard says how many there are, so one that is absent can be named.
    series = {(m[1], m[3]) for name in names if (m := _NUMBERED_SHARD.fullmatch(name))}
    for stem, total in series:
        first = 0 if f"{stem}00000-of-{total}.safetensors" in names else 1
        numbers = range(first, first + int(total))
        names.update(f"{stem}{number:05}-of-{total}.safetensors" for number in numbers)
    return sorted(names)
