"""Runs a user's Python: under a seed, and with other values for its top-level sizes."""

import ast
import random
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from kernelproof.errors import KernelproofError, UsageError, trying_to
from kernelproof.files import distrust_stale_bytecode, is_users_module, module_name

WEIGHTS_SEED = 42  # KernelBench's. Two models that are built under it have the same weights

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INNER = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Every generator that a file may draw from. The host's are put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def parsed(path: Path) -> ast.Module:
    with trying_to(f"read {path}"):
        return ast.parse(path.read_bytes(), str(path))  # as bytes, so that a BOM is understood


def bound_by(node: ast.AST) -> set[str]:
    """The names that it binds in its own scope."""
    if isinstance(node, _SCOPES):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        return {node.id}
    inside = () if isinstance(node, _INNER) else ast.iter_child_nodes(node)
    return {name for child in inside for name in bound_by(child)}


def run_file(
    path: Path, sizes: Mapping[str, Any] = {}, names: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """Its variables, which begin as `names`. Each of `sizes` is set again wherever the file sets
    it, so that what the file derives from it follows."""
    tree, body = parsed(path), []
    for statement in tree.body:
        body.append(statement)
        if not isinstance(statement, (*_SCOPES, ast.Import, ast.ImportFrom)):
            for name in bound_by(statement) & sizes.keys():
                [setting] = ast.parse(f"{name} = {sizes[name]!r}").body
                body.append(ast.increment_lineno(setting, statement.lineno - 1))
    tree.body = body

    module = sys.modules[module_name(path)] = ModuleType(module_name(path))
    variables = vars(module)
    variables |= {name: value for name, value in names.items() if not name.startswith("__")}
    variables["__file__"] = str(path)
    distrust_stale_bytecode()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with seeded(WEIGHTS_SEED):
        exec(compile(tree, str(path), "exec", dont_inherit=True), variables)
    return variables


def described(error: BaseException) -> str:
    """With the last line of a user's file that it passed through."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [(frame, line) for frame, line in frames if is_users_module(frame.f_globals)]
    place = f" (at {Path(own[-1][0].f_code.co_filename).name}:{own[-1][1]})" if own else ""
    text = str(error).strip()
    if len(text) > 1200:  # a compiler's, whose long command lines come before its errors
        text = " ".join([line for line in text.splitlines() if "error" in line.lower()][:4]) or text
    return f"{type(error).__name__}: {text[:1200]}{place}"


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """An error in a reference's own code is wrong usage, and no verdict on the kernel."""
    try:
        yield
    except KernelproofError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{what}: {described(error)}") from error
