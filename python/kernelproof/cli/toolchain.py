"""Install the GPU compilers that this host lacks, in the checkout's .toolchains/."""

import argparse

from kernelproof.builder.build import install_compilers
from kernelproof.cli import _arguments
from kernelproof.report.text import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _arguments.add_list(parser, "--backend", "default: every one whose compiler can be installed")
    _arguments.add_list(parser, "--arch", "to build for. Default: the visible device's")


def run(args: argparse.Namespace) -> int:
    install_compilers(args.backend, args.arch, say)
    return 0
