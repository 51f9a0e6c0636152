"""Finds the tensors in what a call takes and gives: in containers, plain objects and modules."""

import contextlib
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

Named = dict[str, Any]

_DEEPEST = 4  # objects within objects
_KEPT_BY_NAME = ("_buffers", "_parameters")


def _attributes(given: Any) -> Named | None:
    """Of an object that a copy of them stands for, such as a dataclass or a KV cache."""
    kind: Any = type(given)
    if dataclasses.is_dataclass(kind) and not hasattr(given, "__dict__"):
        return {each.name: getattr(given, each.name) for each in dataclasses.fields(kind)}
    is_plain = kind.__new__ is object.__new__ or kind is types.SimpleNamespace
    if not is_plain or callable(given) or hasattr(kind, "__del__") or hasattr(kind, "__slots__"):
        return None
    return getattr(given, "__dict__", None) or None


def rebuilt(given: Any, change: Callable[[str, Any, int], Any], path: str, depth: int = 0) -> Any:
    """A copy, with what `change` makes of each leaf, its path and its depth in objects."""
    leaves, shape = tree_flatten_with_path(given)

    def leaf_at(place: str, leaf: Any) -> Any:
        if depth == _DEEPEST or (attributes := _attributes(leaf)) is None:
            return change(place, leaf, depth)
        kind: Any = type(leaf)
        copy = kind.__new__(kind)
        for name, each in attributes.items():
            object.__setattr__(copy, name, rebuilt(each, change, f"{place}.{name}", depth + 1))
        return copy

    return tree_unflatten([leaf_at(path + keystr(at), leaf) for at, leaf in leaves], shape)


def found_in(named: Mapping[str, Any], kind: Any, at_the_top: Any = ()) -> Named:
    """Each leaf of this kind, by its path. Outside objects, those `at_the_top` count too."""
    found = {}

    def note(path: str, leaf: Any, depth: int) -> Any:
        if isinstance(leaf, kind) or (not depth and isinstance(leaf, at_the_top)):
            found[path] = leaf
        return leaf

    for name, given in named.items():
        rebuilt(given, note, name)
    return found


def outputs_in(returned: Any) -> Named:
    return found_in({"output": returned}, torch.Tensor, int | float | np.ndarray)


def modules_of(function: Any) -> Named:
    """The module that it is, or those that it names, by the prefix of their tensors' names."""
    function = getattr(function, "__self__", function)
    if isinstance(function, torch.nn.Module):
        return {"": getattr(function, "_orig_mod", function)}  # under torch.compile
    held: dict[Any, Any] = {}
    if isinstance(function, functools.partial):
        held |= modules_of(function.func) | function.keywords
        held |= enumerate(function.args)
    elif inspect.isfunction(function := inspect.unwrap(function)):
        with contextlib.suppress(ValueError):  # one of its variables is not set yet
            variables = inspect.getclosurevars(function)
            held = {**variables.globals, **variables.nonlocals}
    modules = {
        f"{n}.": modules_of(x)[""] for n, x in held.items() if isinstance(x, torch.nn.Module)
    }
    return {"": next(iter(modules.values()))} if len(modules) == 1 else modules


def state_of(modules: Named) -> Named:
    """Their parameters, buffers and other tensors."""
    state = {}
    for prefix, top in modules.items():
        for path, module in top.named_modules():
            for name, each in vars(module).items():
                if isinstance(each, torch.Tensor):
                    state[prefix + f"{path}.{name}".lstrip(".")] = each
        state |= {prefix + n: x for n, x in (*top.named_parameters(), *top.named_buffers())}
    return state


@contextlib.contextmanager
def restoring(modules: Named, only: Collection[str] | None = None) -> Iterator[set[str]]:
    """Undoes what a call assigns in them, such as a count of steps, and then gives those names."""
    held = [
        (own, dict(own.items()), own is vars(module))
        for top in modules.values()
        for module in top.modules()
        for own in (vars(module), *(getattr(module, name) for name in _KEPT_BY_NAME))
    ]
    changed: set[str] = set()
    try:
        yield changed
    finally:
        for own, before, are_attributes in held:
            for name, each in list(own.items()):
                is_asked = only is None or name in only or not are_attributes
                if is_asked and each is not before.get(name, before):
                    changed.add(name)
                    if name in before:
                        own[name] = before[name]
                    else:
                        del own[name]
