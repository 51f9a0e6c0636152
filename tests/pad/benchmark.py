"""Time the planner, and the writer beside `cp` and `sync`: PYTHONPATH=tests python -m pad.benchmark

It needs 5 GB in the temporary folder.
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
from pad.checkpoints import HYBRID_27B, hollow, sample_config

ROUNDS = 5
FOUR_LAYERS = HYBRID_27B | {"num_hidden_layers": 4, "layer_types": HYBRID_27B["layer_types"][:4]}
WRITTEN = {
    "MXFP4 hybrid, 4 layers of the 27B": (FOUR_LAYERS | {"vocab_size": 48_000}, "mxfp4"),
    "bf16, three tensors of 0.7 GB": (
        sample_config("mistral", "bf16", hidden_size=6144, intermediate_size=57_344, head_dim=128),
        "bf16",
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
    return measure(sys.executable, "-m", "kernelproof", "pad", folder, "--tp", "3", *args)


def fill(path):
    """Give a hollow file data, or `cp` would skip the hole."""
    noise, size = os.urandom(1 << 20), path.stat().st_size
    start = read_header(path).tensors[0].offset
    with path.open("r+b") as file:
        file.seek(start)
        file.writelines(noise[: size - offset] for offset in range(start, size, len(noise)))
        os.fsync(file.fileno())
    return size


def main(scratch):
    source, out = scratch / "source", scratch / "out"
    hollow(source, HYBRID_27B, "mxfp4")
    print(f"plan, 27B: {statistics.median(pad(source)[0] for _ in range(ROUNDS)):.2f} s")

    for title, (config, storage) in WRITTEN.items():
        shutil.rmtree(source)
        size = fill(hollow(source, config, storage) / "model.safetensors")
        for flag in ("--sync", "--no-sync"):
            rounds = []
            for _ in range(ROUNDS):
                copying, _ = measure("cp", "-r", "--reflink=never", source, out)
                if flag == "--sync":
                    copying += measure("sync", *out.iterdir(), out)[0]
                shutil.rmtree(out)
                rounds.append((copying, *pad(source, "--out", out, flag)))
                shutil.rmtree(out)
            copying, padding, memory = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"write {flag}, {title} ({size / 1e9:.1f} GB): {padding:.2f} s, "
                f"cp {copying:.2f} s, {copying / padding:.2f} of its speed, {memory:.0f} MB"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
