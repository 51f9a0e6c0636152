"""The flags that name someone else's kernels.

Each module here has `add_arguments(parser)`, and `subjects(args)`, which is empty unless its flags
were given.
"""

import argparse
import importlib
import pkgutil
from types import ModuleType

from kernelproof.impls.base import Subject


def _modules() -> list[ModuleType]:
    names = [found.name for found in pkgutil.iter_modules(__path__)]
    return [importlib.import_module(f"{__name__}.{name}") for name in names]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for module in _modules():
        module.add_arguments(parser)


def subjects(args: argparse.Namespace) -> list[Subject]:
    return [subject for module in _modules() for subject in module.subjects(args)]
