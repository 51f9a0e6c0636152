"""Compiling the CUDA files of this folder."""

import subprocess
from pathlib import Path

from kernelproof.builder.build import require_checkout
from kernelproof.builder.toolchains import Recipe
from kernelproof.errors import BuildError


def compile_library(recipe: Recipe, folder: Path, name: str) -> Path:
    """With the flags and the runtime of our own kernels."""
    source, defines = Path(__file__).with_name(f"{name}.cu"), recipe.defines
    library, runtime = folder / f"{name}-{recipe.target}.so", Path(defines["KP_GPU_RUNTIME"])
    command = [defines["KP_GPU_COMPILER"], *defines["KP_GPU_FLAGS"].split(";"), "-std=c++17", "-O3"]
    command += [f"-I{require_checkout() / 'csrc'}", f"-DKP_ARCH={recipe.arch}"]
    command += ["-shared", "-cudart=none", "-cudadevrt=none", "-o", str(library), str(source)]
    command += ["-Xlinker", str(runtime), "-Xlinker", f"-rpath={runtime.parent}"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise BuildError(f"cannot compile {source}: {done.stderr.strip()}")
    return library
