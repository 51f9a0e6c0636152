"""Runs a transformers model on a few tokens, and notes what each module was given."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kernelproof.models.trace.graph import Graph, Node, Value, stand_in

TOKENS = 5
_MOST_REAL_ELEMENTS = 1 << 18  # of a matrix. Convolutions' weights are within it.


@dataclass
class Call:
    """Of a module, or of a module's attention function."""

    module: nn.Module
    path: str
    inputs: Sequence[Value]  # the tensors among its arguments
    nodes: Sequence[Node] = ()
    outputs: Sequence[Value] = ()


@dataclass
class Recording:
    graph: Graph = field(default_factory=Graph)
    calls: list[Call] = field(default_factory=list)  # of modules, as they end
    attentions: list[Call] = field(default_factory=list)  # q, k, v, and the mask if there is one
    experts: list[Call] = field(default_factory=list)  # tokens, ids and weights in some order
    masks: dict[Node, Callable[..., Tensor]] = field(default_factory=dict)  # and their rules
    vocabulary: int = 0

    def values(self, arguments: Any) -> list[Value]:
        return [self.graph.value_of(x) for x in tree_leaves(arguments) if isinstance(x, Tensor)]


def record(model: nn.Module) -> Recording:
    """`model` is on the meta device, and is used up."""
    _fill(model)
    recording, mask = Recording(), ALL_MASK_ATTENTION_FUNCTIONS["eager"]
    with contextlib.ExitStack() as stack:
        for path, module in model.named_modules():
            stack.enter_context(_watched(recording, path, module))
        attend = lambda _, eager: partial(_attend, recording, eager)  # noqa: E731
        stack.enter_context(patch.object(ALL_ATTENTION_FUNCTIONS, "get_interface", attend))
        masks = {"eager": partial(_mask, recording, mask)}
        stack.enter_context(patch.dict(ALL_MASK_ATTENTION_FUNCTIONS._local_mapping, masks))
        ids = torch.arange(TOKENS)[None] + 3  # the lowest are often padding
        with recording.graph:
            recording.vocabulary = model(input_ids=ids, use_cache=False).logits.shape[-1]
    return recording


def _fill(model: nn.Module) -> None:
    """Small weights are random, so that a formula which ignores one does not fit."""

    def filled(tensor: Tensor) -> Tensor:
        if tensor.numel() > _MOST_REAL_ELEMENTS and tensor.dim() > 1:
            return stand_in(tensor.shape, tensor.dtype)
        if tensor.dtype == torch.bool:
            return torch.ones(tensor.shape, dtype=torch.bool)
        return (torch.rand(tensor.shape) * 0.8 + 0.1).to(tensor.dtype)

    for module in model.modules():
        for table in (module._parameters, module._buffers, vars(module)):
            for name, tensor in table.items():
                if isinstance(tensor, nn.Parameter):
                    table[name] = nn.Parameter(filled(tensor), requires_grad=False)
                elif isinstance(tensor, Tensor) and tensor.is_meta:
                    table[name] = filled(tensor)


@contextlib.contextmanager
def _watched(recording: Recording, path: str, module: nn.Module) -> Iterator[None]:
    graph, forward = recording.graph, module.forward

    def watched(*args: Any, **kwargs: Any) -> Any:
        outer, graph.module = graph.module, path
        call, first = Call(module, path, recording.values((args, kwargs))), len(graph.nodes)
        if _are_experts(module, call.inputs):  # a loop over hundreds, which is traced apart
            tokens = next(x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
            result = torch.randn(tokens.shape)
            graph.opaque("experts", result)
            recording.experts.append(call)
        else:
            result = forward(*args, **kwargs)
        call.nodes, call.outputs, graph.module = (
            graph.nodes[first:],
            recording.values(result),
            outer,
        )
        recording.calls.append(call)
        return result

    watched.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    vars(module)["forward"] = watched
    try:
        yield
    finally:
        del vars(module)["forward"]


def _are_experts(module: nn.Module, inputs: Sequence[Value]) -> bool:
    """It has weights, and is given rows, and for each some ids and as many factors."""
    if len(inputs) != 3 or next(module.parameters(), None) is None:
        return False
    _, ids, weights = inputs
    is_choice = ids.is_active and not ids.dtype.is_floating_point and ids.shape == weights.shape
    return is_choice and weights.dtype.is_floating_point


def _attend(recording: Recording, eager: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    # A copy of each of q, k and v is a node of its own, which can be given other data.
    args = (*(tensor.clone() for tensor in args[:3]), *args[3:])
    mask = args[3] if len(args) > 3 else kwargs.get("attention_mask")
    call = Call(module, recording.graph.module, recording.values((args[:3], mask)))
    first = len(recording.graph.nodes)
    output, weights = eager(module, *args, **kwargs)
    output = output.clone()
    call.nodes, call.outputs = recording.graph.nodes[first:], recording.values(output)
    recording.attentions.append(call)
    return output, weights


def _mask(recording: Recording, make: Any, **kwargs: Any) -> Any:
    if (mask := make(**kwargs)) is not None:
        recording.masks[recording.graph.value_of(mask).origin().node] = kwargs["mask_function"]
    return mask
