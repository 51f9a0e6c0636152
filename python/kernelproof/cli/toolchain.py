"""Install the GPU compilers that this host lacks, in the checkout's .toolchains/."""

import argparse

from kernelproof.builder import toolchains
from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.cli import _arguments
from kernelproof.cli._building import require_checkout
from kernelproof.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one whose compiler can be installed")
    _arguments.add_archs(parser, "to build for. Default: the visible device's")


def run(args: argparse.Namespace) -> int:
    root = require_checkout()
    chosen = {name: toolchains.toolchain(name) for name in args.backend or toolchains.names()}
    for arch in args.arch:
        if not any(toolchain.builds_for(arch) for toolchain in chosen.values()):
            raise UsageError(f"{arch!r} is not an architecture of {' or '.join(chosen)} here")

    for backend, toolchain in chosen.items():
        archs = tuple(filter(toolchain.builds_for, args.arch))
        install = getattr(toolchain, "install", None)
        if install is None and args.backend:
            raise UsageError(f"the {backend} back end has no compiler that can be installed")
        if install is None or (args.arch and not archs and not args.backend):
            continue
        try:
            recipes = toolchain.recipes(archs)
        except MissingToolchainError:
            print(f"{backend}: installing a compiler", flush=True)
            install(root / ".toolchains" / backend, archs)
            recipes = toolchain.recipes(archs)
        for compiler in dict.fromkeys(recipe.compiler for recipe in recipes):
            print(f"{backend}: {compiler}")
    return 0
