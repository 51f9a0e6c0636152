"""Time the planner, and the writer beside `cp` and `sync`: PYTHONPATH=tests python -m pad.benchmark

It needs 6 GB in the temporary folder.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelproof.pad.header import read_header
from pad.checkpoints import DEEPSEEK_V3, HYBRID_27B, hollow, sample_config
from pad.reported import REPORTED

ROUNDS = 5
FOUR_LAYERS = HYBRID_27B | {"num_hidden_layers": 4, "layer_types": HYBRID_27B["layer_types"][:4]}
SMALL = {"vocab_size": 48_000}
NARROW = {"hidden_size": 128, "moe_intermediate_size": 256, "intermediate_size": 128}
NARROW |= {"num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": 128}
# Each with its format and number of shards.
WRITTEN = {
    "MXFP4 hybrid, 4 layers of the 27B": (FOUR_LAYERS | SMALL, "mxfp4", 1),
    "bf16, three tensors of 0.7 GB": (
        sample_config("mistral", "bf16", hidden_size=6144, intermediate_size=57_344, head_dim=128),
        "bf16",
        1,
    ),
    "FP8, 2 layers of 48 experts": (
        REPORTED["Qwen3-235B"].config
        | SMALL
        | {"num_hidden_layers": 2, "num_experts": 48, "moe_intermediate_size": 1408},
        "fp8-blocks",
        1,
    ),
    "GPTQ, 3 layers of Qwen2.5-72B": (
        REPORTED["Qwen2.5-72B GPTQ"].config | {"vocab_size": 24_000, "num_hidden_layers": 3},
        "gptq",
        1,
    ),
    "as many tensors as DeepSeek-V3, narrow": (
        DEEPSEEK_V3 | SMALL | NARROW,
        "fp8-blocks",
        163,
    ),
}


def measure(*command):
    """Seconds, and peak resident megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def pad(folder, *args):
    return measure(sys.executable, "-m", "kernelproof", "pad", folder, *args)


def fill(path):
    """Give a hollow file data, or `cp` would skip the hole."""
    noise, size = os.urandom(1 << 20), path.stat().st_size
    tensors = read_header(path).tensors
    start = tensors[0].offset
    with path.open("r+b") as file:
        file.seek(start)
        file.writelines(noise[: size - offset] for offset in range(start, size, len(noise)))
        for tensor in tensors:
            if tensor.name.endswith("g_idx"):  # the one tensor whose values are checked
                file.seek(tensor.offset)
                file.write(bytes(tensor.nbytes))
        os.fsync(file.fileno())
    return size


def main(scratch):
    source, out = scratch / "source", scratch / "out"
    for title, (config, storage, shards) in WRITTEN.items():
        size = sum(map(fill, hollow(source, config, storage, shards).glob("*.safetensors")))
        for flag in ("--sync", "--no-sync"):
            rounds = []
            for _ in range(ROUNDS):
                copying, _ = measure("cp", "-r", "--reflink=never", source, out)
                if flag == "--sync":
                    copying += measure("sync", *out.iterdir(), out)[0]
                shutil.rmtree(out)
                rounds.append((copying, *pad(source, "--tp", "3", "--out", out, flag)))
                shutil.rmtree(out)
            copying, padding, memory = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"write {flag}, {title} ({size / 1e9:.1f} GB): {padding:.2f} s, "
                f"cp {copying:.2f} s, {copying / padding:.2f} of its speed, {memory:.0f} MB"
            )
        shutil.rmtree(source)

    # Last, as a child's peak memory starts from what this process holds.
    hollow(source, DEEPSEEK_V3, "fp8-blocks", shards=163)
    tensors = sum(len(read_header(path).tensors) for path in source.glob("*.safetensors"))
    for title, args in (("plan", ["--tp", "3"]), ("compare 2 to 16 ranks", [])):
        seconds = statistics.median(pad(source, *args)[0] for _ in range(ROUNDS))
        print(f"{title}, DeepSeek-V3 ({tensors:,} tensors): {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
