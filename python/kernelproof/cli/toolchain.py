"""Install the GPU compilers that this host lacks, in the checkout's .toolchains/."""

import argparse

from kernelproof.builder import toolchains
from kernelproof.builder.recipe import MissingToolchainError
from kernelproof.cli import _arguments
from kernelproof.cli._building import require_checkout
from kernelproof.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one whose compiler can be installed")


def run(args: argparse.Namespace) -> int:
    root = require_checkout()
    for backend in args.backend or toolchains.names():
        toolchain = toolchains.toolchain(backend)
        install = getattr(toolchain, "install", None)
        if install is None:
            if args.backend:
                raise UsageError(f"the {backend} back end has no compiler that can be installed")
            continue
        try:
            recipes = toolchain.recipes(())
        except MissingToolchainError:
            print(f"{backend}: installing a compiler", flush=True)
            install(root / ".toolchains" / backend)
            recipes = toolchain.recipes(())
        print(f"{backend}: {recipes[0].compiler}")
    return 0
