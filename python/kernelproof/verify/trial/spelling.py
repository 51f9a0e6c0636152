"""Finds the function that was meant to have an op's name."""

import difflib
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from types import CodeType

from kernelproof.specs.spec import Kernel

_LEAST_LIKENESS = 0.83
_AND_MISSPELT = {"adn", "nad", "an", "n"}
_FILLERS = {"and", *_AND_MISSPELT, "forward", "fwd", "kernel", "triton", "cuda", "impl", "op"}
_SHORT_FOR = {"attn": "attention", "emb": "embedding", "rope": "rotary_embedding"}
_OTHER_OPS = {"relu", "selu", "celu", "elu", "glu"}  # a letter away from ours, and no slip


def nearly_named(op: str, functions: Mapping[str, Kernel], ops: Collection[str]) -> str:
    """A public function whose name is nearer to this op's than to any other's, or "".

    One that an op of the file uses is a helper, whatever it is called.
    """
    for name, function in functions.items():
        is_candidate = not (name in ops or name.startswith("_") or inspect.isclass(function))
        if is_candidate and _likeness(name, op) >= _LEAST_LIKENESS:
            nearest = max((op, *ops), key=lambda each: _likeness(name, each))
            if nearest == op and name not in _used_by(ops, functions):
                return name
    return ""


def _words(name: str) -> list[str]:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    spelt_out = "_".join(_SHORT_FOR.get(word, word) for word in words).split("_")
    return [word for word in spelt_out if word and word not in _FILLERS]


def _likeness(name: str, op: str) -> float:
    given, due = _words(name), _words(op)
    if set(given) > set(due) or _OTHER_OPS & set(given):  # it says what else it is
        return 0
    if sorted(word.rstrip("s") for word in given) == sorted(word.rstrip("s") for word in due):
        return 1
    ratio = difflib.SequenceMatcher(None, "".join(given), "".join(due)).ratio()
    is_shortened = len(given) > 1 and given == due[: len(given)]
    return max(ratio, _LEAST_LIKENESS * is_shortened)


def _used_by(ops: Collection[str], functions: Mapping[str, Kernel]) -> set[str]:
    """What they call, however indirectly, and their other names."""
    own = [functions[op] for op in ops if op in functions]
    used = {name for name, function in functions.items() if any(function is each for each in own)}
    waiting = list(used)
    while waiting:
        code = getattr(inspect.unwrap(functions[waiting.pop()]), "__code__", None)
        found = functions.keys() & set(_names_in(code)) - used if code else set()
        used |= found
        waiting += found
    return used


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_in(inner)
