"""Python's numbers as the bytes of a kernel's parameters."""

import re
from ctypes import c_double, c_float
from typing import NamedTuple

import numpy as np

_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)


class Parameter(NamedTuple):
    size: int
    kind: type | None  # int or float, where the code says which


def declared_kinds(image: bytes, kernel: str, count: int) -> list[type | None]:
    """Only PTX says, and not of structs or of `.b32` and its kin."""
    entry = re.search(rb"\.entry\s+%b\s*\(([^)]*)\)" % re.escape(kernel.encode()), image)
    declarations = _COMMENT.sub(b"", entry[1]).split(b",") if entry else []
    return [*map(_kind, declarations)] if len(declarations) == count else [None] * count


def _kind(declaration: bytes) -> type | None:
    scalar = re.fullmatch(rb"\s*\.param\s+\.([fsu])\d+\s+[\w$%]+\s*", declaration)
    if scalar is None:
        return None
    return float if scalar[1] == b"f" else int


def encode(value: object, parameter: Parameter) -> bytes | None:
    """None if the value does not fit the parameter."""
    size, kind = parameter
    if isinstance(value, np.generic):
        value = value.tobytes()
    elif isinstance(value, int) and kind is not float:
        if -(256**size) // 2 <= value < 256**size:
            value = value.to_bytes(size, "little", signed=value < 0)
    elif isinstance(value, int | float) and kind is not int and size in (4, 8):
        value = bytes(c_float(value) if size == 4 else c_double(value))
    return value if isinstance(value, bytes) and len(value) == size else None
