"""Compiling the tests' HIP code, and finding what is staged."""

import hashlib
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.builder.toolchains import hip
from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_targets
from kernelproof.sim import Module
from needs import need

CHIPS = ("gfx942", "gfx950")
PROGRAMS = Path(__file__).parent / "programs"
_SCRATCH = tempfile.TemporaryDirectory(prefix="kernelproof-tests-")


def hipcc():
    try:
        return hip.compiler()
    except MissingToolchainError:
        return need(None, "hipcc")


@cache
def build(source, *flags):
    """Compiles a file of `programs`, or any other, once for each set of flags."""
    path = PROGRAMS / source
    output = Path(_SCRATCH.name, path.stem + hashlib.sha256(repr(flags).encode()).hexdigest()[:8])
    command = [hipcc(), "-std=c++17", *flags, path, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return output


def code_object(source, chip, *flags):
    bare = ("--cuda-device-only", "--no-gpu-bundle-output")
    return build(source, f"--offload-arch={chip}", *bare, "-gline-tables-only", *flags)


@cache
def kernels(source, chip, *flags):
    return Module(code_object(source, chip, *flags).read_bytes())


def line_of(source, marker):
    """The line that ends in this comment, as findings give it."""
    lines = (PROGRAMS / source).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if line.endswith(f"// {marker}")]
    return f"{PROGRAMS / source}:{number}"


def staged(chip="gfx950"):
    try:
        return find_targets("hip", (chip,))[0]
    except BuildError:
        return need(None, f"a staged build for {chip}")


def kernelproof(*arguments, **options):
    command = [sys.executable, "-m", "kernelproof", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
