"""The JSON report: a list of rows."""

import json
import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.files import write_whole
from kernelproof.row import SCHEMA, Row, Status

_NUMBER = (int, float)

# The entries of `extra` that reports read. Any other may hold anything.
_EXTRA: dict[str, object] = {
    "target": str,
    "tags": [str],
    "seed": int,
    "slack": _NUMBER,
    "share_of_bound": _NUMBER,
    "moved_from": [str],
    "notes": dict,
    "cause": str,
    "instead": [str],
    "shard": {"index": int, "count": int, "cases": int, "run": str},
    "smallest": {"shape": [int], "sizes": dict, "detail": str, "replay": str},
    "heat_map": {"output": str, "shape": [int], "rows": [str]},
    "versus": {"target": str, "elements": int, "differing": int, "share_of_bound": _NUMBER},
}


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
    example = Row("", "", Status.GREEN, "", [])
    for field in fields(Row):
        kind = type(getattr(example, field.name))
        admitted = {float: (int, float), Status: (str,)}.get(kind, (kind,))
        if not isinstance(entry.get(field.name), admitted):
            raise ValueError(f"a row's '{field.name}' is missing or has the wrong type")
        if field.name == "schema" and entry["schema"] > SCHEMA:
            raise ValueError(f"its schema is {entry['schema']}, newer than this release's {SCHEMA}")
    for key, form in _EXTRA.items():
        if key in entry["extra"] and not _has_form(entry["extra"][key], form):
            raise ValueError(f"a row's 'extra.{key}' has the wrong form")
    values = {field.name: entry[field.name] for field in fields(Row)}
    return Row(**{**values, "status": Status(entry["status"])})


def _finite(text: str) -> float:
    if not math.isfinite(float(text)):
        raise ValueError(f"{text[:40]} is not a finite number")
    return float(text)


def _has_form(value: object, form: Any) -> bool:
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_has_form(value.get(k), f) for k, f in form.items())
    if isinstance(form, list):
        return isinstance(value, list) and all(_has_form(each, form[0]) for each in value)
    return isinstance(value, form)
