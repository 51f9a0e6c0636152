"""manifest.json: what a staged folder holds, where it came from and what it needs."""

import hashlib
import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, get_args, get_origin

from kernelproof.errors import BuildError

SCHEMA = 1
FILE_NAME = "manifest.json"
MAX_BYTES = 1 << 20
REBUILD = "Build it again with `nox -s build`."


@dataclass(frozen=True)
class Manifest:
    schema: int
    backend: str
    arch: str
    cpu: str  # the host's, as `uname -m` prints it
    python_abi: str  # empty if it holds no extension module
    source_hash: str
    compiler: str
    flags: str
    files: dict[str, str]  # name: sha256
    ops: dict[str, str]  # op: the file that holds it
    needs: dict[str, list[str]]  # a library of the host: its symbol versions

    def write(self, folder: Path) -> None:
        (folder / FILE_NAME).write_text(json.dumps(asdict(self), indent=2) + "\n")


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is over 1 MiB")
        data = json.loads(path.read_bytes())
        if not isinstance(data, dict):
            raise ValueError("it is not a JSON object")
        if isinstance(data.get("schema"), int) and data["schema"] > SCHEMA:
            raise BuildError(
                f"{path} has schema {data['schema']}, and this kernelproof reads up to {SCHEMA}. "
                "Upgrade kernelproof."
            )
        for field in fields(Manifest):
            if not _has_type(data.get(field.name), field.type):
                raise ValueError(f"'{field.name}' is missing or has the wrong type")
        if data["schema"] < 1:
            raise ValueError(f"there is no schema {data['schema']}")
        for name in (*data["files"], *data["needs"]):
            if not name.isprintable():
                raise ValueError(f"{name!r} is not a file's name")
        for name in data["files"]:
            if Path(name).name != name or name == "..":
                raise ValueError(f"it names {name!r}, which is outside the folder")
        if not data["files"] or not set(data["ops"].values()) <= set(data["files"]):
            raise ValueError("a file has no checksum")
    except OSError as error:
        raise BuildError(f"cannot read {path}: {error.strerror}. {REBUILD}") from error
    except (ValueError, RecursionError) as error:
        raise BuildError(f"{path} is damaged: {error}. {REBUILD}") from error
    return Manifest(**{field.name: data[field.name] for field in fields(Manifest)})


def _has_type(value: Any, annotation: Any) -> bool:
    container = get_origin(annotation)
    if container is None:
        return isinstance(value, annotation)
    if not isinstance(value, container):
        return False
    items = value.values() if container is dict else value
    return all(_has_type(item, get_args(annotation)[-1]) for item in items)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()
