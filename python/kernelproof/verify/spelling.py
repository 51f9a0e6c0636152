"""Finds the function that was meant to have an op's name."""

import difflib
import inspect
from collections.abc import Collection, Iterator, Mapping
from types import CodeType

from kernelproof.specs.spec import Kernel

_LEAST_LIKENESS = 0.8


def nearly_named(op: str, functions: Mapping[str, Kernel], ops: Collection[str]) -> str:
    """A public function whose name is nearer to this op's than to any other's, or "".

    One that another function uses is a helper, whatever it is called.
    """
    by_letters = {_letters(each): each for each in (*ops, op)}
    for name, function in functions.items():
        if name not in ops and not name.startswith("_") and not inspect.isclass(function):
            near = difflib.get_close_matches(_letters(name), by_letters, 1, _LEAST_LIKENESS)
            if near and by_letters[near[0]] == op and not _is_used(name, functions):
                return name
    return ""


def _letters(name: str) -> str:
    return name.lower().replace("_", "")


def _is_used(name: str, functions: Mapping[str, Kernel]) -> bool:
    """Or is there under another name too."""
    others = [function for other, function in functions.items() if other != name]
    codes = [
        each.__code__
        for each in map(inspect.unwrap, filter(inspect.isfunction, others))
        if inspect.isfunction(each)
    ]
    is_alias = any(function is functions[name] for function in others)
    return is_alias or any(name in _names_in(code) for code in codes)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
