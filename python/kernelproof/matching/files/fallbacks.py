"""Catches a kernel that has something else do its work: the reference's own code, or whatever it
turns to after swallowing an error."""

import ast
import builtins
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType, TracebackType
from typing import Any

import torch

from kernelproof.files import is_installed
from kernelproof.matching.files.source import bound_by
from kernelproof.row import NoAnswerError, Status

_PACKAGE = f"{Path(__file__).parents[2]}/"
_NO_FAILURES = (StopIteration, StopAsyncIteration, GeneratorExit, FileExistsError)
_TORCH = ("torch", "F", "nn")


class LastingFallbackError(NoAnswerError):
    """The kernel may have noted the failure, so that its later calls fall back unseen."""


@dataclass(frozen=True)
class _Raised:
    """An error, as one of the kernel's frames saw it. It holds no frame, and so no tensor."""

    said: str
    file: str
    line: int
    is_miss: bool  # of a key or an attribute, as a cache's is
    is_import: bool
    tensors: frozenset[str]  # the frame's variables that held any


class _Watch:
    def __init__(self, homes: Collection[Path], borrowed: Collection[CodeType]) -> None:
        self._homes = tuple(f"{home}/" for home in homes)
        self._borrowed = borrowed
        self.raised: dict[object, _Raised] = {}
        self.has_borrowed = False

    def on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_name == "forward" and any(code is each for each in self._borrowed):
            self.has_borrowed = True
        file = code.co_filename
        if not file.startswith(self._homes) or file.startswith(_PACKAGE) or is_installed(file):
            return None
        frame.f_trace_lines = False
        return self._in_frame()

    def _in_frame(self) -> Any:
        lines: dict[int, object] = {}  # those that raised, each with its key in `raised`

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception" and not isinstance(argument[1], _NO_FAILURES):
                key = lines[frame.f_lineno] = object()
                self.raised[key] = _noted(frame, argument[1], argument[2])
                frame.f_trace_lines = True
            elif event == "line" and frame.f_lineno in lines:  # it tries again, as a tuner does
                del self.raised[lines.pop(frame.f_lineno)]
            return on_event

        return on_event


@contextmanager
def no_fallback(homes: Collection[Path], borrowed: Collection[CodeType] = ()) -> Iterator[None]:
    """`homes` are the folders of the kernel's own code. If the block ends well, every error that
    their frames saw was swallowed."""
    watch, previous = _Watch(homes, borrowed), sys.gettrace()
    sys.settrace(watch.on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
    if watch.has_borrowed:
        raise NoAnswerError(
            Status.LAUNCH_FAIL, "it runs the forward of Model, the reference itself"
        )
    for raised in watch.raised.values():
        if (catching := _catching(raised)) and not _is_benign(raised, catching):
            raise (LastingFallbackError if _may_last(catching) else NoAnswerError)(
                Status.LAUNCH_FAIL,
                f"it swallowed {raised.said} at {Path(raised.file).name}:{raised.line}, so what "
                "ran is a fallback and not the kernel",
            )


def _noted(frame: FrameType, error: BaseException, below: TracebackType | None) -> _Raised:
    packages = set()
    while below:
        packages.add(str(below.tb_frame.f_globals.get("__name__")).partition(".")[0])
        below = below.tb_next
    is_miss = isinstance(error, LookupError | AttributeError) and "triton" not in packages
    if isinstance(error, AttributeError) and frame.f_code.co_name != "<module>":
        # An extension that was not built is None, and one that was built wrongly lacks the name.
        is_miss &= "'NoneType'" not in str(error)
        is_miss &= not isinstance(getattr(error, "obj", None), ModuleType)
    tensors = {name for name, value in frame.f_locals.items() if _holds_tensor(value)}
    said = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
    file, is_import = frame.f_code.co_filename, isinstance(error, ImportError)
    return _Raised(said, file, frame.f_lineno, is_miss, is_import, frozenset(tensors))


def _holds_tensor(value: Any) -> bool:
    parts = value if type(value) in (tuple, list) else [value]
    return any(issubclass(type(part), torch.Tensor) for part in parts)


@lru_cache(maxsize=16)
def _tree(source: bytes) -> ast.Module:
    return ast.parse(source)


@dataclass(frozen=True)
class _Catching:
    tree: ast.Module
    statement: ast.stmt
    tried: list[ast.AST]  # every node of each part
    handling: list[ast.AST]


def _catching(raised: _Raised) -> _Catching | None:
    """The innermost `try` or `suppress` around the line. With none, the error went on upwards."""
    found = None
    with suppress(OSError, SyntaxError):
        tree = _tree(Path(raised.file).read_bytes())
        for node in ast.walk(tree):  # outer statements come first
            if not isinstance(node, ast.stmt) or not isinstance(getattr(node, "body", 0), list):
                continue
            body: list[ast.stmt] = node.body  # type: ignore[attr-defined]
            if not body[0].lineno <= raised.line <= (body[-1].end_lineno or 0):
                continue
            if isinstance(node, ast.FunctionDef) and node.lineno < raised.line:
                found = None
            elif _can_swallow(node):
                handlers = getattr(node, "handlers", [])
                found = _Catching(tree, node, _nodes(body), _nodes(handlers))
    return found


def _can_swallow(node: ast.stmt) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.unparse(item) for item in node.items)
    returns = any(isinstance(each, ast.Return) for each in _nodes(getattr(node, "finalbody", [])))
    handlers = getattr(node, "handlers", [])
    return returns or any(not isinstance(handler.body[-1], ast.Raise) for handler in handlers)


def _nodes(statements: Collection[ast.AST]) -> list[ast.AST]:
    return [node for statement in statements for node in ast.walk(statement)]


def _called(nodes: Collection[ast.AST | None]) -> list[str]:
    """Without a launch's grid."""
    return [ast.unparse(n.func).partition("[")[0] for n in nodes if isinstance(n, ast.Call)]


def _is_torch(name: str) -> bool:
    return name.partition(".")[0] in _TORCH


def _is_benign(raised: _Raised, catching: _Catching) -> bool:
    tried, handling = catching.tried, catching.handling
    returned = [node.value for node in handling if isinstance(node, ast.Return)]
    if raised.is_miss and _fills_cache(handling):
        return True
    if any(map(_is_torch, _called(returned))):
        return False
    if raised.is_miss and not _passes_on(raised.tensors, tried):
        return True

    imports = [node for node in handling if isinstance(node, ast.Import | ast.ImportFrom)]
    if raised.is_import and imports:  # from where another release keeps it
        modules = [getattr(node, "module", None) or node.names[0].name for node in imports]
        was_torch = any(_is_torch(getattr(node, "module", None) or "") for node in tried)
        return was_torch or not any(map(_is_torch, modules))
    failed = _called([node for node in tried if getattr(node, "lineno", 0) == raised.line])
    if failed and not _is_torch(failed[0]) and failed[0] in _called(handling):
        return True  # the same call, with other settings

    if any(isinstance(node, ast.Name) and node.id in raised.tensors for node in tried):
        return False
    given = [node.value for node in handling if isinstance(node, ast.Assign | ast.Return)]
    if given and all(_is_setting(value) for value in given):
        return True
    return not _has_effect(catching)


def _may_last(catching: _Catching) -> bool:
    """Only a handler that returns another call's result at once is known to leave no mark."""
    handlers = getattr(catching.statement, "handlers", [])
    only_returns = all(
        isinstance(first := handler.body[0], ast.Return) and _called([first.value])
        for handler in handlers
    )
    return not (handlers and only_returns)


def _fills_cache(handling: Collection[ast.AST]) -> bool:
    """It expects just a miss, and stores something that was computed."""
    kinds = [node.type for node in handling if isinstance(node, ast.ExceptHandler)]
    is_narrow = all(kind and "Exception" not in ast.unparse(kind) for kind in kinds)
    return is_narrow and any(
        isinstance(target, ast.Subscript | ast.Attribute)
        for node in handling
        if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant)
        for target in node.targets
    )


def _passes_on(tensors: Collection[str], tried: Collection[ast.AST]) -> bool:
    """As a launch does, and a look-up does not."""
    return any(
        isinstance(part, ast.Name) and part.id in tensors
        for call in tried
        if isinstance(call, ast.Call) and not hasattr(builtins, ast.unparse(call.func))
        for part in _nodes([*call.args, *call.keywords])
    )


def _is_setting(value: ast.expr | None) -> bool:
    """Such as a block's size. 0 and 1 may say whether there is a kernel."""
    number = value.value if isinstance(value, ast.Constant) else None
    return isinstance(number, int | float) and number not in (0, 1)


def _has_effect(catching: _Catching) -> bool:
    """Whether other code can tell that it failed."""
    inside = _nodes([catching.statement])
    if any(isinstance(node, ast.Return | ast.FunctionDef | ast.ClassDef) for node in inside):
        return True
    outside = set(ast.walk(catching.tree)) - set(inside)
    stored = _names(inside, ast.Store) | bound_by(catching.statement)
    return bool(stored & {*_names(outside, ast.Load), "kernel", "run", "ModelNew"})


def _names(nodes: Collection[ast.AST], use: type) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, use)
    }
