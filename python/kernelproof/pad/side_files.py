"""Pick the files that travel with the weights: the tokenizer, templates, licence and the like."""

from dataclasses import dataclass
from pathlib import Path

from kernelproof.pad.checkpoint import CONFIG, INDEX, Checkpoint
from kernelproof.pad.files import open_source

# Other copies of the weights, and what describes them, keep the old shapes and could get loaded.
_UNPADDED = (
    *(".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".gguf", ".npz"),
    *(".onnx", ".onnx_data", ".index.json", "params.json", "adapter_config.json"),
)


@dataclass(frozen=True)
class SideFiles:
    copied: list[Path]  # both within the checkpoint's folder
    left_out: list[Path]


def side_files(checkpoint: Checkpoint) -> SideFiles:
    folder = checkpoint.folder
    rewritten = {Path(name).parts[0] for name in (CONFIG, INDEX, *checkpoint.shards)}
    copied, left_out = [], []
    for entry in sorted(folder.iterdir()):
        if entry.name in rewritten or entry.name.startswith("."):
            continue
        inside = sorted(entry.rglob("*")) if entry.is_dir() else [entry]
        files = [path for path in inside if path.is_symlink() or not path.is_dir()]
        # A link to a folder could lead anywhere, even back here.
        if any(path.name.endswith(_UNPADDED) or path.is_dir() for path in files):
            left_out.append(entry.relative_to(folder))
            continue
        for path in files:
            with open_source(path):  # a missing tokenizer should stop us before the weights do
                copied.append(path.relative_to(folder))
    return SideFiles(copied, left_out)
