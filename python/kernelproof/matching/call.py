"""A call that the reference and the kernel both make, and the list of what it gives."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map_only

from kernelproof.numerics.formats import FP32, DType

Outputs = dict[str, Any]  # tensors, by name


@dataclass(frozen=True, eq=False)
class Call:
    reference: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    grad: bool = False
    tf32: bool = False
    accumulator: DType = FP32

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """Each tensor among the arguments, once, named after its parameter."""
        names = _parameter_names(self.reference)
        named = {names[n] if n < len(names) else f"args[{n}]": x for n, x in enumerate(self.args)}
        found: dict[int, tuple[str, Any]] = {}
        for name, given in {**named, **self.kwargs}.items():
            for path, leaf in tree_flatten_with_path(given)[0]:
                if isinstance(leaf, torch.Tensor):
                    found.setdefault(id(leaf), (name + keystr(path), leaf))
        return dict(found.values())

    @cached_property
    def differentiated(self) -> list[str]:
        """The arguments that require grad, or else all that could."""
        floats = [
            name for name, x in self.tensors.items() if x.is_floating_point() and x.itemsize > 1
        ]
        chosen = [name for name in floats if self.tensors[name].requires_grad]
        return (chosen or floats) if self.grad else []

    def modules_of(self, function: Any) -> dict[str, Any]:
        """By the prefix of their parameters' names."""
        own = getattr(function, "__self__", function)
        leaves = tree_leaves((self.args, dict(self.kwargs)))
        modules = {f"args[{n}].": each for n, each in enumerate(leaves)} | {"": own}
        plain = {prefix: getattr(each, "_orig_mod", each) for prefix, each in modules.items()}
        return {prefix: each for prefix, each in plain.items() if isinstance(each, torch.nn.Module)}

    def state_of(self, function: Any, kind: str) -> Outputs:
        """Its modules' "parameters" or "buffers"."""
        return {
            prefix + name: each
            for prefix, module in self.modules_of(function).items()
            for name, each in getattr(module, f"named_{kind}")()
        }

    def make(self, function: Callable[..., Any], tensors: Mapping[str, Any]) -> Outputs:
        """What `function` returns, with these in place of its tensors."""
        own = {id(self.tensors[name]): tensor for name, tensor in tensors.items()}
        given = tuple(self.args), dict(self.kwargs)
        args, kwargs = tree_map_only(torch.Tensor, lambda each: own[id(each)], given)
        with torch.set_grad_enabled(self.grad):
            returned = function(*args, **kwargs)
        return {
            "output" + keystr(path): leaf
            for path, leaf in tree_flatten_with_path(returned)[0]
            if leaf is not None
        }

    def detached(self, tensors: Sequence[Any]) -> Outputs:
        """Views of its tensors, or of others in their places, which autograd starts from."""
        views = {name: each.data for name, each in zip(self.tensors, tensors, strict=True)}
        for name in self.differentiated:
            views[name].requires_grad_()
        return views


def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # a built-in
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def gradients(outputs: Outputs, seeds: Outputs, leaves: Outputs) -> Outputs:
    """Of the outputs, each weighted by its seed. One that autograd does not reach is 0."""
    names = [name for name in seeds if outputs[name].requires_grad]
    found: Sequence[Any] = [None] * len(leaves)
    if names:
        ends, weights = [outputs[name] for name in names], [seeds[name] for name in names]
        found = torch.autograd.grad(ends, list(leaves.values()), weights, allow_unused=True)
    return {
        f"{name}.grad": torch.zeros_like(leaf) if grad is None else grad.to_dense()
        for (name, leaf), grad in zip(leaves.items(), found, strict=True)
    }
