"""Pick the files that travel with the weights: the tokenizer, templates, licence and the like."""

from collections.abc import Iterator
from pathlib import Path

from kernelproof.pad.checkpoint import CONFIG, INDEX, Checkpoint
from kernelproof.pad.files import open_source

# Other copies of the weights, and what describes them, keep the old shapes and could get loaded.
_UNPADDED = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".gguf", ".npz"),
    *(".onnx", ".onnx_data", ".index.json", "params.json", "adapter_config.json"),
)


def side_files(checkpoint: Checkpoint) -> tuple[list[Path], dict[Path, str]]:
    """Those to copy, relative to the folder, and those to leave out, each with the reason."""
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
