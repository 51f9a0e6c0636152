"""Asks NVIDIA's assembler what a kernel's machine code needs."""

import functools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from kernelproof.errors import UsageError
from kernelproof.prebuilt.find import find_cuda_program


class Resources(NamedTuple):
    """For each thread. Spills are in bytes."""

    registers: int
    spill_stores: int
    spill_loads: int
    stack_bytes: int


@functools.lru_cache(maxsize=1024)
def resources_of(ptx: str, symbol: str, arch: str) -> Resources | None:
    ptxas = find_cuda_program("ptxas")
    if ptxas is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx, encoding="utf-8")
        done = subprocess.run(
            [Path(ptxas).absolute(), "-v", f"-arch={arch}", f"--entry={symbol}", "kernel.ptx"],
            cwd=folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
    registers = re.search(r"Used (\d+) registers", done.stdout)
    if done.returncode or not registers:
        raise UsageError(f"ptxas cannot compile {symbol} for {arch}: {done.stdout.strip()}")

    # The functions that the kernel calls have lines of their own.
    def total(what: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) bytes {what}", done.stdout)))

    return Resources(
        int(registers[1]), total("spill stores"), total("spill loads"), total("stack frame")
    )
