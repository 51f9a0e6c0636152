"""The host's C++ compiler, which every back end needs."""

import os
import shlex
import shutil
import subprocess

from kernelproof.builder.toolchains import MissingToolchainError

MODULE_SOURCES = (
    *("cmake/modules.cmake", "cmake/ops.cmake", "cmake/unity.cmake"),
    *("csrc/core/**/*", "csrc/bindings/**/*", "csrc/ops/*/*.h", "csrc/ops/*/bind.cpp"),
)
GPU_SOURCES = (*MODULE_SOURCES, "cmake/gpu.cmake", "csrc/**/gpu/*", "csrc/ops/*/gpu.cu")


def version_text(program: str) -> str:
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, timeout=60, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise MissingToolchainError(f"{program} does not run: {error}") from error
    return done.stdout.strip()


def host_compiler() -> str:
    """Its path and version."""
    named = shlex.split(os.environ.get("CXX", ""))[:1]
    for name in named or ["c++", "g++", "clang++"]:
        if path := shutil.which(name):
            return f"{path}: {version_text(path).splitlines()[0]}"
    if named:
        raise MissingToolchainError(f"CXX is {named[0]!r}, which is not a program. Correct it.")
    raise MissingToolchainError("there is no C++ compiler. Install g++ 9 or later, or set CXX.")
