"""Compiling the tests' HIP code, and finding what is staged."""

import subprocess
import sys
from functools import cache
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, hip
from kernelproof.errors import BuildError
from kernelproof.prebuilt.find import find_targets
from kernelproof.sim import Module
from needs import need
from programs import ROOT
from sim.tools import compiled, marked_line

CHIPS = ("gfx942", "gfx950")
PROGRAMS = Path(__file__).parent / "programs"


def hipcc():
    try:
        return hip.compiler()
    except MissingToolchainError:
        return need(None, "hipcc")


@cache
def build(source, *flags):
    """Compiles a file of `programs`, or any other, once for each set of flags."""
    path = PROGRAMS / source
    headers = PROGRAMS.glob("*.h") if path.parent == PROGRAMS else (ROOT / "csrc").rglob("*.h")
    return compiled([hipcc(), "-std=c++17", *flags], path, headers)


def code_object(source, chip, *flags):
    bare = ("--cuda-device-only", "--no-gpu-bundle-output")
    return build(source, f"--offload-arch={chip}", *bare, "-gline-tables-only", *flags)


@cache
def kernels(source, chip, *flags):
    return Module(code_object(source, chip, *flags).read_bytes())


def line_of(source, marker):
    return marked_line(PROGRAMS / source, marker)


def staged(chip="gfx950"):
    try:
        return find_targets("hip", (chip,))[0]
    except BuildError:
        return need(None, f"a staged build for {chip}")


def kernelproof(*arguments, **options):
    command = [sys.executable, "-m", "kernelproof", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
