"""The JSON report: a list of rows."""

import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.files import write_whole
from kernelproof.row import SCHEMA, Row, Status


def write_rows(path: Path, rows: Sequence[Row]) -> None:
    lines = ",\n".join(json.dumps(asdict(row), allow_nan=False) for row in rows)
    write_whole(path, f"[\n{lines}\n]\n")


def read_rows(path: Path) -> list[Row]:
    try:
        data = json.loads(path.read_bytes())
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
    values = {field.name: entry[field.name] for field in fields(Row)}
    return Row(**{**values, "status": Status(entry["status"])})
