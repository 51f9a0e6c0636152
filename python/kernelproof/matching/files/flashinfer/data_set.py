"""Finds a definition's workloads and their tensors, in the tree of a data set."""

import os
from pathlib import Path
from typing import Any

import torch

from kernelproof.errors import UsageError, trying_to
from kernelproof.files import real_path
from kernelproof.matching.files.flashinfer.records import (
    DTYPES,
    Definition,
    Workload,
    read_workloads,
)
from kernelproof.pad.header import Tensor, read_header

_LFS_POINTER = b"version https://git-lfs"


def _root_above(path: Path, *folders: str) -> Path | None:
    parents = Path(os.path.normpath(path)).parents
    return next((parent.parent for parent in parents if parent.name in folders), None)


def workloads_of(definition: Definition, file: Path, named: Path | None) -> list[Workload]:
    """`file` is the definition's. A file of traces repeats a workload, which counts once."""
    root, places = _root_above(file, "definitions"), [[named]] if named else []
    if root and not named:
        every = sorted(root.glob("workloads/**/*.jsonl"))
        places = [[path for path in every if path.stem == definition.name], every]
    for paths in places:
        if found := {w.uuid: w for path in paths for w in read_workloads(path, definition)}:
            return list(found.values())
    if named:
        raise UsageError(f"{named} holds no workload of {definition.name}")
    where = f"under {root / 'workloads'}" if root else f"as {file.name} is not under definitions/"
    raise UsageError(
        f"no workload of {definition.name} was found, {where}. Name their file with --workloads."
    )


def locate(
    definition: Definition, file: Path, workload: Workload, name: str
) -> tuple[Path, Tensor]:
    """Where an input is stored, once it is shown to be what the definition asks for."""
    (written, key), slot = workload.stored[name], definition.inputs[name]
    root = _root_above(workload.file, "workloads", "traces") or _root_above(file, "definitions")
    root = root or workload.file.parent
    about = f"the input {name} of the workload {workload.uuid}"

    # In Hugging Face's cache, each file of a snapshot is a link to one of its blobs.
    home = real_path(root)
    homes = [home, *([home.parents[1] / "blobs"] if home.parent.name == "snapshots" else [])]
    if "\0" in written or not any(map(real_path(root / written).is_relative_to, homes)):
        raise UsageError(f"{about} is at {written!r}, which is outside the data set {root}")
    path = root / written
    if not os.path.isfile(path):
        raise UsageError(f"{about} is in {path}, which is not a file")
    with trying_to(f"read {path}"), path.open("rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UsageError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in {root}.")

    tensors = {tensor.name: tensor for tensor in read_header(path).tensors}
    if key not in tensors:
        raise UsageError(f"{about} is {key!r}, and {path} has only {', '.join(tensors)}")
    due = DTYPES[slot.dtype], slot.shape(definition.constants | workload.axes)
    if (tensors[key].dtype, tensors[key].shape) != due:
        raise UsageError(f"{about} is {tensors[key]}, expected {due[0]} {list(due[1])}")
    return path, tensors[key]


def read_tensor(path: Path, stored: Tensor, dtype: Any) -> Any:
    if not stored.nbytes:
        return torch.empty(stored.shape, dtype=dtype)
    data = bytearray(stored.nbytes)
    with trying_to(f"read {path}"), path.open("rb") as opened:
        opened.seek(stored.offset)
        opened.readinto(data)
    return torch.frombuffer(data, dtype=dtype).view(stored.shape)
