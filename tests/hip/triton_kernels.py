"""The CUDA simulator's Triton kernels, compiled ahead of time for AMD's chips."""

from dataclasses import dataclass

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from kernelproof.sim import Module
from sim.triton_kernels import flash_attention, matmul, softmax

__all__ = ["compile_for", "flash_attention", "matmul", "softmax"]


@dataclass(frozen=True)
class Compiled:
    name: str
    hsaco: bytes
    threads: int
    shared_bytes: int

    def launch(self, grid, *arguments):
        scratch = (None, None)  # Triton adds two pointers that these kernels do not use
        return Module(self.hsaco).launch(
            self.name, grid, self.threads, *arguments, *scratch, shared_bytes=self.shared_bytes
        )


def compile_for(chip, kernel, types, buffers=False, options=None, **constants):
    """In `types`, ":16" promises a multiple of 16. `buffers` promises arrays below 2 GiB, which
    gets buffer instructions, masked by offsets that are out of range."""
    words = types.split()
    signature = {
        name: word.partition(":")[0] for name, word in zip(kernel.arg_names, words, strict=False)
    }
    promises = {
        (number,): [["tt.divisibility", 16]]
        + [["tt.pointer_range", 32]] * (buffers and "*" in word)
        for number, word in enumerate(words)
        if ":" in word
    }
    binary = triton.compile(
        ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants, promises),
        target=GPUTarget("hip", chip, 64),
        options={"num_warps": 4, "num_stages": 2, **(options or {})},
    )
    about = binary.metadata
    return Compiled(about.name, binary.asm["hsaco"], 64 * about.num_warps, about.shared)
