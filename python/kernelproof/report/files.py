"""The files that a command writes its rows to. The JSON, a list of rows, is also read back."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints, is_typeddict

from kernelproof.errors import UsageError
from kernelproof.files import check_writable, write_whole
from kernelproof.report import terminal
from kernelproof.report.junit import junit
from kernelproof.report.page import html
from kernelproof.row import SCHEMA, Extra, RanOn, Row, Status

_hints = cache(get_type_hints)


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    lines = ",\n".join(json.dumps(vars(row), allow_nan=False) for row in rows)
    write_whole(path, f"[\n{lines}\n]\n")


def read_rows(path: Path) -> list[Row]:
    try:
        data = json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
        if not isinstance(data, list):
            raise ValueError("it is not a list of rows")
        return [_row(entry) for entry in data]
    except OSError as error:
        raise UsageError(f"cannot read the report {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a kernelproof report: {error}") from error


def _row(entry: object) -> Row:
    if not isinstance(entry, dict):
        raise ValueError("a row is not an object")
    for name, kind in _hints(Row).items():
        if not _is_a(entry.get(name), dict if name == "extra" else kind):
            raise ValueError(f"a row's '{name}' is missing or has the wrong type")
        if name == "schema" and entry["schema"] > SCHEMA:
            raise ValueError(f"its schema is {entry['schema']}, newer than this release's {SCHEMA}")
    for key, kind in _hints(Extra).items():  # any other may hold anything
        if key in entry["extra"] and not _is_a(entry["extra"][key], kind):
            raise ValueError(f"a row's 'extra.{key}' has the wrong form")
    values = {name: entry[name] for name in _hints(Row)}
    return Row(**{**values, "status": Status(entry["status"])})


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return float(text)


def _is_a(value: Any, kind: Any) -> bool:
    if is_typeddict(kind):
        return isinstance(value, dict) and all(
            _is_a(value[key], own) if key in value else key in kind.__optional_keys__
            for key, own in _hints(kind).items()
        )
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_a(each, *get_args(kind)) for each in value)
    in_json: dict[object, Any] = {float: (int, float), Status: str, RanOn: str}
    return isinstance(value, in_json.get(kind) or get_origin(kind) or kind)


@dataclass(frozen=True)
class Reports:
    json: Path | None = None
    junit: Path | None = None
    html: Path | None = None

    def json_of(self, backend: str) -> Path:
        return self.json or Path("reports", f"{backend}.json")

    def check(self, backends: Sequence[str], read: Sequence[Path] = ()) -> None:
        """Refuses, before the work, a report that cannot be written or would replace another."""
        jsons = {self.json} if self.json else set(map(self.json_of, backends))
        others = [path for path in (self.junit, self.html) if path]
        for path in (*jsons, *others):
            check_writable(path)
        taken = {path.resolve() for path in (*jsons, *read)}
        for path in others:
            if path.resolve() in taken and (path.is_file() or not path.exists()):
                raise UsageError(f"{path} is named for two reports")
            taken.add(path.resolve())

    def write_and_print(self, rows: Sequence[Row], jsons: Mapping[Path, Sequence[Row]]) -> None:
        others = {path: form for path, form in ((self.junit, junit), (self.html, html)) if path}
        try:
            for path, own_rows in jsons.items():
                write_rows(path, own_rows)
            for path, form in others.items():
                write_whole(path, form(rows))
        finally:  # a full disk must not lose the verdict too
            print(terminal.outcome(rows), flush=True)
        if written := [*jsons, *others]:
            print(f"Report: {', '.join(map(str, written))}")
