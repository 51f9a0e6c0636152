"""Reads and checks a definition, a workload and a solution."""

import json
import reprlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from kernelproof.errors import UsageError, trying_to

# With what safetensors calls each.
DTYPES = {
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float4_e2m1": "F4",
    "int64": "I64",
    "int32": "I32",
    "int16": "I16",
    "int8": "I8",
    "bool": "BOOL",
}
_LANGUAGES = ("python", "triton", "tilelang", "cpp", "cuda")
_KINDS = {str: "text", int: "a whole number", dict: "an object", list: "a list", bool: "a boolean"}
_REQUIRED: Any = object()


@dataclass(frozen=True)
class _Object:
    """A JSON object that knows where it lies, for errors."""

    values: Any
    where: str
    inside: str = ""

    def refusal(self, key: str, expected: str) -> UsageError:
        found = reprlib.repr(self.values[key]) if key in self.values else "missing"
        return UsageError(f"{self.where}: {self.inside}{key} is {found}, expected {expected}")

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key)
        if value is None and default is not _REQUIRED:
            return default
        if type(value) is not kind or value == "":
            raise self.refusal(key, _KINDS[kind])
        return value

    def size(self, key: str) -> int:
        if not 0 <= self.get(key, int) < 1 << 63:
            raise self.refusal(key, "a size of 0 or more")
        return int(self.values[key])

    def one_of(self, key: str, known: Collection[str], default: Any = _REQUIRED) -> str:
        if (value := self.get(key, str, default)) not in known:
            raise self.refusal(key, f"one of {', '.join(known)}")
        return str(value)

    def part(self, key: str) -> "_Object":
        return _Object(self.get(key, dict), self.where, f"{self.inside}{key}.")

    def parts(self, key: str) -> dict[str, "_Object"]:
        table = self.part(key)
        return {name: table.part(name) for name in table.values}


def _parsed(text: bytes, where: str) -> _Object:
    try:
        values = json.loads(text)  # it knows a BOM
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON: {error}") from error
    if not isinstance(values, dict):
        raise UsageError(f"{where} is not a JSON object")
    return _Object(values, where)


def _read(path: Path) -> bytes:
    with trying_to(f"read {path}"):
        return path.read_bytes()


def lines_of(path: Path) -> Iterator[_Object]:
    for number, line in enumerate(_read(path).removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if line.strip():
            yield _parsed(line, f"line {number} of {path}")


@dataclass(frozen=True)
class Slot:
    """An input or an output."""

    axes: tuple[str, ...] | None  # None for a Python number
    dtype: str

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(sizes[axis] for axis in self.axes or ())


@dataclass(frozen=True)
class Definition:
    name: str
    op_type: str
    constants: dict[str, int]
    variables: tuple[str, ...]
    inputs: dict[str, Slot]
    outputs: dict[str, Slot]
    reference: str
    constraints: list[str]


def read_definition(path: Path) -> Definition:
    entry = _parsed(_read(path), str(path))
    if "sources" in entry.values:
        raise UsageError(f"{path} is a solution. Give it to --impl, and its definition here.")
    axes = entry.parts("axes")
    kinds = {name: axis.one_of("type", ("const", "var")) for name, axis in axes.items()}

    def slot(part: _Object) -> Slot:
        shape = part.get("shape", list, None)
        if not all(isinstance(axis, str) and axis in axes for axis in shape or ()):
            raise part.refusal("shape", f"names among the axes {', '.join(axes)}")
        return Slot(None if shape is None else tuple(shape), part.one_of("dtype", DTYPES))

    if not entry.parts("outputs"):
        raise entry.refusal("outputs", "at least one")
    return Definition(
        entry.get("name", str),
        entry.get("op_type", str),
        {name: axes[name].size("value") for name, kind in kinds.items() if kind == "const"},
        tuple(name for name, kind in kinds.items() if kind == "var"),
        {name: slot(part) for name, part in entry.parts("inputs").items()},
        {name: slot(part) for name, part in entry.parts("outputs").items()},
        entry.get("reference", str),
        [*map(str, entry.get("constraints", list, []))],
    )


@dataclass(frozen=True)
class Workload:
    uuid: str
    axes: dict[str, int]
    scalars: dict[str, Any]
    stored: dict[str, tuple[str, str]]  # the file and the key of each input that is not random
    file: Path
    entry: Any  # as it was written, for its trace


def read_workloads(path: Path, definition: Definition) -> Iterator[Workload]:
    """Those of this definition."""
    for line in lines_of(path):
        if line.get("definition", str) != definition.name:
            continue
        entry, scalars, stored = line.part("workload"), {}, {}
        for name, part in entry.parts("inputs").items():
            if name not in definition.inputs:
                raise UsageError(f"{line.where}: {definition.name} has no input {name}")
            kind = part.one_of("type", ("random", "scalar", "safetensors"))
            if kind == "safetensors":
                stored[name] = part.get("path", str), part.get("tensor_key", str)
            elif kind == "scalar":
                if not isinstance(part.values.get("value"), int | float):
                    raise part.refusal("value", "a number or a boolean")
                scalars[name] = part.values["value"]
        axes = {name: entry.part("axes").size(name) for name in definition.variables}
        yield Workload(entry.get("uuid", str), axes, scalars, stored, path, entry.values)


@dataclass(frozen=True)
class Solution:
    name: str
    language: str
    binding: str
    file: PurePosixPath
    function: str
    passes_destinations: bool
    sources: dict[PurePosixPath, str]


def read_solution(path: Path, definition: Definition) -> Solution:
    entry = _parsed(_read(path), str(path))
    if (of := entry.get("definition", str)) != definition.name:
        raise UsageError(f"{path} is a solution of {of}, not of {definition.name}")
    spec, sources = entry.part("spec"), dict[PurePosixPath, str]()
    for number, values in enumerate(entry.get("sources", list)):
        source = _Object({str(number): values}, entry.where, "sources.").part(str(number))
        name = PurePosixPath(source.get("path", str))
        if name.is_absolute() or ".." in name.parts or not name.parts or "\0" in str(name):
            raise source.refusal("path", "one that stays inside the solution's folder")
        if any(name.is_relative_to(other) or other.is_relative_to(name) for other in sources):
            raise source.refusal("path", "one that no other source has")
        is_empty = source.values.get("content") == ""  # as an __init__.py may be
        sources[name] = "" if is_empty else source.get("content", str)
    file, _, function = spec.get("entry_point", str).partition("::")
    if PurePosixPath(file) not in sources or not function or "::" in function:
        raise spec.refusal("entry_point", "FILE::FUNCTION, with a file among the sources")
    language = spec.one_of("language", _LANGUAGES)
    if file.endswith(".py") != (language not in ("cpp", "cuda")):
        raise spec.refusal("entry_point", f"a file in {language}")
    return Solution(
        entry.get("name", str),
        language,
        spec.one_of("binding", ("tvm-ffi", "torch"), "tvm-ffi"),
        PurePosixPath(file),
        function,
        spec.get("destination_passing_style", bool, True),
        sources,
    )
