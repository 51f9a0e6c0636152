"""A call that the reference and the kernel both make, and the list of what it gives."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.autograd.graph import _engine_run_backward

from kernelproof.matching.contents import Named, found_in, modules_of, outputs_in, rebuilt
from kernelproof.numerics.formats import FP32, DType


@dataclass(frozen=True, eq=False)
class Call:
    reference: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    grad: bool = False
    tf32: bool = False
    accumulator: DType = FP32

    @cached_property
    def _named(self) -> Named:
        names = _parameter_names(self.reference)
        named = {names[n] if n < len(names) else f"args[{n}]": x for n, x in enumerate(self.args)}
        if twice := named.keys() & self.kwargs.keys():
            raise TypeError(f"{twice.pop()} is given twice")
        return {**named, **self.kwargs}

    @cached_property
    def tensors(self) -> Named:
        """Each tensor among the arguments, once, named after its parameter."""
        found: dict[int, tuple[str, Any]] = {}
        for name, tensor in found_in(self._named, torch.Tensor).items():
            found.setdefault(id(tensor), (name, tensor))
        return dict(found.values())

    @cached_property
    def differentiated(self) -> list[str]:
        """The arguments that require grad, or else all that could."""
        floats = [n for n, x in self.tensors.items() if x.is_floating_point() and x.itemsize > 1]
        chosen = [name for name in floats if self.tensors[name].requires_grad]
        return (chosen or floats) if self.grad else []

    def modules_of(self, function: Any) -> Named:
        """Its own, and those among the arguments, by the prefix of their tensors' names."""
        passed = found_in(self._named, torch.nn.Module)
        return {f"{path}.": modules_of(each)[""] for path, each in passed.items()} | modules_of(
            function
        )

    def make(self, function: Callable[..., Any], tensors: Named) -> tuple[Named, Named]:
        """With these tensors: what `function` returns, and what it puts in its arguments."""
        own = {id(self.tensors[name]): tensor for name, tensor in tensors.items()}
        copies = {
            name: rebuilt(given, lambda path, leaf, depth: own.get(id(leaf), leaf), name)
            for name, given in self._named.items()
        }
        before, values = found_in(copies, torch.Tensor), list(copies.values())
        with torch.set_grad_enabled(self.grad):
            returned = function(*values[: len(self.args)], **{n: copies[n] for n in self.kwargs})
        after = found_in(copies, torch.Tensor)
        put = {f"the new {path}": x for path, x in after.items() if x is not before.get(path)}
        return outputs_in(returned), put

    def detached(self, tensors: Sequence[Any]) -> Named:
        """Views of its tensors, or of others in their places, which autograd starts from."""
        views = {name: each.data for name, each in zip(self.tensors, tensors, strict=True)}
        for name in self.differentiated:
            views[name] = views[name].clone() if views[name].is_inference() else views[name]
            views[name].requires_grad_()
        return views


def _parameter_names(function: Any) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # a built-in
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def leaves_behind(outputs: Sequence[Any]) -> dict[int, Any]:
    """The tensors that autograd would give gradients to, by their ids."""
    waiting, seen = [each.grad_fn for each in outputs], set()
    leaves: dict[int, Any] = {}
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            leaves |= {id(node.variable): node.variable} if hasattr(node, "variable") else {}
    return leaves


def gradients(outputs: Named, seeds: Named, leaves: Named) -> Named:
    """Of the outputs, each weighted by its seed. One that autograd does not reach is 0."""
    names = [name for name in seeds if outputs[name].requires_grad]
    found: Sequence[Any] = [None] * len(leaves)
    if names:
        ends, weights = (tuple(each[name] for name in names) for each in (outputs, seeds))
        # `autograd.grad` would leave the function modes, which a checkpoint's second run needs.
        given = ends, weights, False, False, tuple(leaves.values()), True
        found = _engine_run_backward(*given, accumulate_grad=False)
    return {
        f"{name}.grad": torch.zeros_like(leaf) if grad is None else grad.to_dense()
        for (name, leaf), grad in zip(leaves.items(), found, strict=True)
    }
