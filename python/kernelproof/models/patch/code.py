"""Recognises a layer by what its `forward` does, as its name says nothing.

transformers copies code from model to model, so one digest covers many classes. It changes with
any statement, so a later release or someone's own patch is never taken for the code that we read.
"""

import ast
import hashlib
import inspect
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any

_COMMENTARY = ("annotation", "returns", "decorator_list", "type_comment", "kind", "ctx")


def unwrapped(function: Any) -> Any:
    """Without the decorators of transformers and of its `kernels` package, which keep the result.
    Anyone else's wrapper may not."""
    forward: Any = getattr(type(function), "forward", None)
    if _package_of(forward) == "kernels":
        function = inspect.getclosurevars(forward).nonlocals.get("func")  # made into a module
    while hasattr(function, "__wrapped__") and _package_of(function) in ("transformers", "kernels"):
        function = function.__wrapped__
    return function


def _package_of(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


@cache
def _tree(code: Any) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None


def _tree_of(function: Any) -> ast.AST | None:
    return _tree(getattr(function, "__code__", None))


def _words(node: Any) -> Iterator[str]:
    """Unlike `ast.dump`, the same in every Python."""
    if isinstance(node, list):
        for each in node:
            if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)):
                yield from _words(each)
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            if name not in _COMMENTARY and value is not None and value != []:
                yield name
                yield from _words(value)
        yield ")"
    else:
        yield repr(node)


def _with_its_helpers(function: Any, owner: type | None, seen: set[Any]) -> Iterator[str]:
    function = unwrapped(function)
    if function in seen:
        return
    seen.add(function)
    if (tree := _tree_of(function)) is None:
        yield "no source"
        return
    yield from _words(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name)) if name in function.__globals__:
                yield from _with_its_helpers(function.__globals__[name], None, seen)
            case ast.Call(ast.Attribute(ast.Name("self"), name)) if hasattr(owner, name):
                yield from _with_its_helpers(getattr(owner, name), owner, seen)


def digest(function: Any, owner: type | None = None) -> str:
    """Of the function, and of the functions and the methods of `owner` that it calls."""
    words = " ".join(_with_its_helpers(function, owner, set()))
    return hashlib.sha256(words.encode()).hexdigest()[:12]


def mentions(function: Any, name: str) -> int:
    """How often it names this variable or attribute."""
    tree = _tree_of(unwrapped(function))
    nodes = ast.walk(tree) if tree else ()
    return sum(name in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in nodes)


def eager_attention_of(kind: Any) -> Any:
    """What an attention layer of this class passes to the interface as its default."""
    return getattr(unwrapped(kind.forward), "__globals__", {}).get("eager_attention_forward")
