"""Writes a folder's manifest. CMake runs this as its last install step."""

import argparse
import ctypes
import os
from pathlib import Path

from kernelproof.builder.trees import source_hash
from kernelproof.prebuilt import host
from kernelproof.prebuilt.elf import Elf
from kernelproof.prebuilt.manifest import FILE_NAME, SCHEMA, Manifest, sha256_of
from kernelproof.prebuilt.target import load_module


def host_libraries(files: list[Path]) -> dict[str, list[str]]:
    """The libraries that the files link to and do not bring, with their symbol versions."""
    needs: dict[str, set[str]] = {}
    for path in files:
        for library, versions in Elf.at(path).needs().items():
            needs.setdefault(library, set()).update(versions)
    brought = {path.name for path in files}
    return {name: sorted(needs[name]) for name in sorted(needs) if name not in brought}


def ops_of(modules: list[Path]) -> dict[str, str]:
    """Asks the modules themselves, so one that cannot be loaded is never staged."""
    os.environ.pop("KERNELPROOF_CPU_ISA", None)
    return {op: path.name for path in modules for op in dir(load_module(path)) if op[0] != "_"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for option in ("--root", "--backend", "--arch", "--compiler", "--flags"):
        parser.add_argument(option, required=True)
    parser.add_argument("--runtime", help="a library that the modules need and do not bring")
    args = parser.parse_args()
    if args.runtime:
        ctypes.CDLL(args.runtime)

    files = sorted(path for path in args.folder.iterdir() if path.name != FILE_NAME)
    modules = [path for path in files if path.match("xllm_*.so")]
    Manifest(
        schema=SCHEMA,
        backend=args.backend,
        arch=args.arch,
        cpu=host.cpu(),
        python_abi=host.python_abi() if modules else "",
        source_hash=source_hash(Path(args.root), args.backend),
        compiler=args.compiler,
        flags=" ".join(args.flags.split()),
        files={path.name: sha256_of(path) for path in files},
        ops=ops_of(modules),
        needs=host_libraries(files),
    ).write(args.folder)


if __name__ == "__main__":
    main()
