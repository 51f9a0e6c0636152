"""Iluvatar CoreX: a clang that compiles CUDA source for its own chips."""

import os
import re
from pathlib import Path

from kernelproof.builder.toolchains import MissingToolchainError, Recipe
from kernelproof.builder.toolchains._host import version_text

DEFAULT_ARCH = "ivcore10"
_ROOT_VARIABLES = ("COREX_ROOT", "COREX_PATH", "COREX_HOME")


def builds_for(arch: str) -> bool:
    return bool(re.fullmatch(r"ivcore\d+", arch))


def find_root() -> Path | None:
    for variable in _ROOT_VARIABLES:
        if named := os.environ.get(variable):
            if not Path(named, "bin/clang++").is_file():
                raise MissingToolchainError(f"{variable} is {named}, which has no bin/clang++.")
            return Path(named).absolute()
    roots = [Path("/usr/local/corex"), *sorted(Path("/usr/local").glob("corex-*"), reverse=True)]
    return next((root for root in roots if (root / "bin/clang++").is_file()), None)


def _version(root: Path, banner: str) -> str:
    release = root / "release-corex.txt"
    notes = release.read_text(errors="replace") if release.is_file() else ""
    for text in (root.resolve().name, root.name, notes, banner):
        if found := re.search(r"corex\D{0,16}(\d+(?:\.\d+)+)", text, re.IGNORECASE):
            return found[1]
    return "unknown"


def recipe(root: Path, arch: str) -> Recipe:
    compiler = root / "bin/clang++"
    banner = version_text(str(compiler))
    runtimes = sorted(root.glob("lib*/libcudart.so*"))
    if not runtimes:
        raise MissingToolchainError(f"the CoreX toolchain in {root} has no lib64/libcudart.so.")
    version = _version(root, banner)
    flags = [f"--cuda-gpu-arch={arch}", f"--cuda-path={root}", "--no-cuda-version-check"]
    if re.match(r"[4-9]\.|\d\d", version):  # from CoreX 4 on, the language is to be named
        flags += ["-x", "ivcore"]
    defines = {
        "KP_GPU_COMPILER": str(compiler),
        "KP_GPU_COMPILER_NAME": f"CoreX {version}",
        "KP_GPU_FLAGS": ";".join([*flags, "-DKP_COREX", "-fPIC", "-fvisibility=hidden"]),
        "KP_GPU_RUNTIME": str(runtimes[0]),
    }
    described = f"{compiler}: {banner.partition(chr(10))[0]}"
    return Recipe("cuda", f"corex-{version}-{arch}", arch, described, defines)
