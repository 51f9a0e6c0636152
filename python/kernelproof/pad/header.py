"""Read, check and write safetensors headers.

The safetensors library hides where a tensor's bytes lie, and streaming needs just that.
"""

import json
import math
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from kernelproof.errors import UsageError
from kernelproof.pad.files import MAX_JSON_BYTES, open_source, parse_object

ITEM_BYTES = {
    **dict.fromkeys(["BOOL", "U8", "I8", "F8_E4M3", "F8_E5M2", "F8_E8M0"], 1),
    **dict.fromkeys(["F8_E4M3FNUZ", "F8_E5M2FNUZ"], 1),
    **dict.fromkeys(["U16", "I16", "F16", "BF16"], 2),
    **dict.fromkeys(["U32", "I32", "F32"], 4),
    **dict.fromkeys(["U64", "I64", "F64"], 8),
}
_LENGTH_BYTES = 8
_MAX_AXES = 64
_METADATA = "__metadata__"


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int  # of its first byte in the file
    nbytes: int

    def __str__(self) -> str:
        return f"{self.name!r} ({self.dtype} {list(self.shape)})"


@dataclass(frozen=True)
class Header:
    tensors: tuple[Tensor, ...]  # in file order
    metadata: dict[str, str]


def byte_size(dtype: str, shape: Sequence[int]) -> int:
    return math.prod(shape) * ITEM_BYTES[dtype]


def read_header(path: Path) -> Header:
    """The header of a file, once it is shown to describe that file to the byte."""
    with open_source(path) as file:
        size = path.stat().st_size
        if size < _LENGTH_BYTES:
            raise UsageError(f"{path} is truncated: it has only {size} bytes")
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length > MAX_JSON_BYTES:
            raise UsageError(
                f"{path} claims a header of {length:,} bytes, over the limit of 100 MB: "
                "it is damaged, or not a safetensors file"
            )
        start = _LENGTH_BYTES + length
        if start > size:
            raise UsageError(f"{path} is truncated: its header needs {start:,} bytes of {size:,}")
        entries = parse_object(file.read(length), f"the header of {path}")

    metadata = entries.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(v, str) for v in metadata.values()):
        raise UsageError(f"the header of {path} has metadata that is not a table of strings")
    tensors = [checked_tensor(path, name, entry, start) for name, entry in entries.items()]
    tensors.sort(key=attrgetter("offset", "nbytes"))
    _check_coverage(path, tensors, start, size)
    return Header(tuple(tensors), metadata)


def encode_header(
    tensors: Iterable[tuple[str, str, Sequence[int]]], metadata: dict[str, str]
) -> bytes:
    """The start of a file that holds these (name, dtype, shape) back to back."""
    entries: dict[str, object] = {_METADATA: metadata} if metadata else {}
    end = 0
    for name, dtype, shape in tensors:
        start, end = end, end + byte_size(dtype, shape)
        entries[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # loaders map the data in place, so it must be aligned
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


def checked_tensor(path: Path, name: str, entry: Any, data_start: int) -> Tensor:
    try:
        dtype, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
    except (KeyError, TypeError, ValueError):
        dtype = shape = begin = end = None
    if type(dtype) is not str or type(shape) is not list or not _are_sizes([begin, end, *shape]):
        raise UsageError(
            f"the header of {path} is wrong: {name!r} needs a dtype, a shape and two offsets, "
            f"and has {reprlib.repr(entry)}"
        )
    if dtype not in ITEM_BYTES:
        raise UsageError(f"{path}: tensor {name!r} has the unknown dtype {dtype!r}")
    tensor = Tensor(name, dtype, tuple(shape), data_start + begin, byte_size(dtype, shape))
    if tensor.nbytes != end - begin:
        raise UsageError(
            f"the header of {path} is wrong: {tensor} takes {tensor.nbytes:,} bytes, "
            f"but its offsets span {end - begin:,}"
        )
    return tensor


def _are_sizes(offsets_and_shape: list[Any]) -> bool:
    for value in offsets_and_shape:  # faster than all()
        if type(value) is not int or not 0 <= value < 2**64:
            return False
    return len(offsets_and_shape) <= 2 + _MAX_AXES


def _check_coverage(path: Path, tensors: list[Tensor], start: int, size: int) -> None:
    end = start
    for tensor in tensors:
        if tensor.offset != end:
            fault = "overlaps" if tensor.offset < end else "leaves a gap after"
            raise UsageError(f"the header of {path} is wrong: {tensor} {fault} what precedes it")
        end += tensor.nbytes
    if end > size:
        raise UsageError(
            f"{path} is truncated: its header describes {end:,} bytes, and it has {size:,}. "
            "Download it again"
        )
    if end < size:
        raise UsageError(f"the header of {path} is wrong: it omits the last {size - end:,} bytes")
