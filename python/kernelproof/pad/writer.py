"""Write the padded checkpoints of a job."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from io import FileIO
from pathlib import Path

from kernelproof.access import limit_access
from kernelproof.errors import UsageError
from kernelproof.pad.advice import refuse_unproven
from kernelproof.pad.checkpoint import CONFIG, INDEX, SINGLE_FILE, Checkpoint
from kernelproof.pad.destination import check_outputs, new_folder
from kernelproof.pad.files import dump_json, open_source
from kernelproof.pad.header import ITEM_BYTES, Tensor, encode_header
from kernelproof.pad.plan import Growth, Job, Plan
from kernelproof.pad.stream import Stream

# Other copies of the weights, and what describes them, keep the old shapes and could get loaded.
_UNPADDED = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".gguf", ".npz"),
    *(".onnx", ".onnx_data", ".index.json", "params.json", "adapter_config.json"),
)

DRAFTER_FOLDER = "drafter"
_DISK_BLOCK = 4096

Advance = Callable[[int], None]
Progress = Callable[[int], AbstractContextManager[Advance]]  # given the total number of bytes


@dataclass(frozen=True)
class _File:
    """A file to write: some new bytes, then stretches of a source file, plain or padded."""

    name: Path
    source: Path
    head: bytes = b""
    body: tuple[range | tuple[Tensor, Growth], ...] = ()

    @cached_property
    def size(self) -> int:
        return len(self.head) + sum(
            len(part) if isinstance(part, range) else part[0].nbytes + part[1].added_bytes
            for part in self.body
        )


def write_job(
    job: Job,
    out: Path,
    progress: Progress = lambda _: nullcontext(lambda _: None),
    sync: bool = True,
    allow_own_code: bool = False,
    say: Callable[[str], None] = lambda line: None,
) -> None:
    check_outputs(out, None, [plan.checkpoint.folder for plan in job.plans])
    refuse_unproven(job, allow_own_code)
    files: list[_File] = []
    left_out: dict[Path, str] = {}
    sources: dict[Path, Path] = {}  # of every file and folder that is written
    for plan, place in zip(job.plans, (Path(), Path(DRAFTER_FOLDER)), strict=False):
        folder, first = plan.checkpoint.folder, len(files)
        try:
            copied, uncopied = _side_files(plan.checkpoint)
            for name in copied:
                whole = range((folder / name).stat().st_size)
                files.append(_File(place / name, folder / name, body=(whole,)))
        except OSError as error:
            raise UsageError(f"cannot read {folder}: {error}") from error
        files += _rewritten_files(plan, place)
        left_out |= uncopied
        for file in files[first:]:
            sources |= {place / up: folder / up for up in file.name.relative_to(place).parents}
            sources[file.name] = file.source

    taken = job.model.checkpoint.folder / DRAFTER_FOLDER
    if job.drafter and taken.exists() and taken not in left_out:
        raise UsageError(f"{taken} would be copied to where the drafter goes: rename it")

    total = sum(file.size for file in files)
    size = total + len(files) * _DISK_BLOCK
    with new_folder(out, size, sync, say) as partial, progress(total) as advance:
        for file in files:
            _write(file, partial / file.name, advance)
        for name, source in sources.items():
            limit_access(source, partial / name)
    for path, reason in left_out.items():
        say(f"Left out, as {reason}: {path}")
    say(f"Wrote {out}" + (f" and {out / DRAFTER_FOLDER}" if job.drafter else ""))


def _side_files(checkpoint: Checkpoint) -> tuple[list[Path], dict[Path, str]]:
    """The tokenizer, templates, licence and the like: those to copy, relative to the folder, and
    those to leave out, each with the reason."""
    folder = checkpoint.folder
    rewritten = {folder / name for name in (CONFIG, INDEX, *checkpoint.shards)}
    with_shards = {parent for path in rewritten for parent in path.parents}
    copied: list[Path] = []
    left_out: dict[Path, str] = {}

    def sort_out(entry: Path) -> None:
        if entry in with_shards:
            for each in sorted(set(entry.iterdir()) - rewritten):
                sort_out(each)
            return
        hidden = [path for path in _leaves(entry) if _is_hidden(path)]
        files = [path for path in _leaves(entry) if not _is_hidden(path)]
        # A link to a folder could lead anywhere, even back here.
        if any(path.name.endswith(_UNPADDED) or path.is_dir() for path in files):
            left_out[entry] = "it may hold or describe unpadded weights"
            return
        left_out.update(dict.fromkeys(hidden, "it is hidden"))
        for path in files:
            with open_source(path):  # a missing tokenizer should stop us before the weights do
                copied.append(path.relative_to(folder))

    sort_out(folder)
    return copied, left_out


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def _leaves(path: Path) -> Iterator[Path]:
    """Files, links and hidden folders. Unlike rglob, it raises for a folder that it cannot read."""
    if _is_hidden(path) or path.is_symlink() or not path.is_dir():
        yield path
    else:
        for entry in sorted(path.iterdir()):
            yield from _leaves(entry)


def _rewritten_files(plan: Plan, place: Path) -> Iterator[_File]:
    checkpoint = plan.checkpoint
    homes: dict[str, str] = {}
    for shard, header in checkpoint.shards.items():
        # Widest entries first, so that every tensor stays aligned whatever precedes it.
        in_order = sorted(header.tensors, key=lambda tensor: -ITEM_BYTES[tensor.dtype])
        kept = {name: tensor for tensor in in_order if (name := plan.name_of(tensor))}
        if not kept:
            continue
        head = encode_header(
            ((name, tensor.dtype, plan.shape_of(tensor)) for name, tensor in kept.items()),
            {"format": "pt", **header.metadata},  # transformers 4 insists on a format
        )
        body = (
            (tensor, growth)
            if (growth := plan.growth_by_name.get(tensor.name))
            else range(tensor.offset, tensor.offset + tensor.nbytes)
            for tensor in kept.values()
        )
        yield _File(place / shard, checkpoint.folder / shard, head, tuple(body))
        homes |= dict.fromkeys(kept, shard)

    documents = {CONFIG: plan.config}
    if checkpoint.index or list(checkpoint.shards) != [SINGLE_FILE]:
        documents[INDEX] = _index(plan, homes)
    for name, document in documents.items():
        source = checkpoint.folder / (name if checkpoint.index else CONFIG)
        yield _File(place / name, source, dump_json(document).encode())


def _index(plan: Plan, homes: dict[str, str]) -> dict[str, object]:
    index = plan.checkpoint.index or {}
    dropped = [tensor for tensor in plan.checkpoint.tensors.values() if not plan.name_of(tensor)]
    metadata = dict(index["metadata"]) if isinstance(index.get("metadata"), dict) else {}
    metadata["total_size"] = plan.source.nbytes + plan.added_bytes - sum(t.nbytes for t in dropped)
    if isinstance(metadata.get("total_parameters"), int):
        metadata["total_parameters"] += sum(
            math.prod(growth.shape) - math.prod(tensor.shape)
            for growth in plan.growths
            for tensor in growth.split.tensors
        ) - sum(math.prod(tensor.shape) for tensor in dropped)
    return {**index, "metadata": metadata, "weight_map": dict(sorted(homes.items()))}


def _write(file: _File, path: Path, advance: Advance) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o666 | file.source.stat().st_mode & 0o111, exist_ok=False)  # a script stays one
    with (
        FileIO(file.source) as source,
        FileIO(path, "w") as target,
        Stream(source, target, advance) as stream,
    ):
        stream.write(file.head)
        for part in file.body:
            if isinstance(part, range):
                stream.copy(part.start, len(part))
            else:
                stream.pad(*part)
