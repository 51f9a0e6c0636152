"""Records the aten ops of a forward pass, so that any stretch of it can be run again on other data.

A large tensor is a *stand-in*: one element with strides of 0. A product with a weight is never
worked out, and gives noise. So a model of any size runs on a few tokens, with its real shapes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

PROJECTION, EMBEDDING = "projection", "embedding"
LARGE = 1 << 22  # elements

_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
_MOVES = {
    *("_to_copy", "_unsafe_view", "cat", "clone", "constant_pad_nd", "copy", "flip", "repeat"),
    *("slice_scatter", "split_with_sizes_copy", "stack", "unsafe_split", "view_copy"),
}
_SHAPED_LIKE = ("new_", "empty_like", "full_like", "ones_like", "zeros_like")
_MARK = "_kernelproof_source"


@dataclass(eq=False)
class Node:
    order: int
    name: str  # of its op, in place or not
    module: str
    function: Callable[..., Any] | None = None  # None for a tensor that was there before
    arguments: Any = ()  # (args, kwargs), with a Value for each tensor
    inputs: Sequence["Value"] = ()
    outputs: list["Value"] = field(default_factory=list)
    tensor: Tensor | None = None  # of one that was there before
    is_active: bool = False  # it depends on the tokens, and not only on weights and positions
    is_weight: bool = False  # it depends on weights alone
    is_move: bool = False  # it changes no number
    is_known: bool = False  # some part accounts for it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs[0].shape

    @property
    def constants(self) -> list[float]:
        numbers = () if self.is_move else tree_leaves(self.arguments)
        return [float(number) for number in numbers if type(number) in (int, float)]


@dataclass(frozen=True)
class Value:
    """An output of a node, as later writes to its memory left it."""

    node: Node
    index: int
    shape: tuple[int, ...]
    dtype: torch.dtype
    writers: tuple[Node, ...] = ()

    @property
    def is_active(self) -> bool:
        return any(node.is_active for node in (self.node, *self.writers))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def origin(self) -> "Value":
        """What it is a view or a copy of."""
        value = self
        while value.node.is_move and not (value.node.is_known or value.writers):
            sources = [each for each in value.node.inputs if each.size]
            if len(sources) != 1:
                break
            value = sources[0]
        return value


def stand_in(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.zeros((), dtype=dtype).expand(tuple(shape))


class Graph(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.module = ""  # the path of the one that is running

    def value_of(self, tensor: Tensor) -> Value:
        mark: Any = getattr(tensor, _MARK, (None, None, ()))
        graph, value, writers = mark
        if graph is not self:
            node = self._add(
                "leaf", tensor=tensor, is_weight=isinstance(tensor, torch.nn.Parameter)
            )
            return self._mark(node, tensor, [])
        later = tuple(writer for writer in writers if writer.order > value.node.order)
        return Value(value.node, value.index, value.shape, value.dtype, later)

    def opaque(self, name: str, output: Tensor, inputs: Sequence[Tensor] = ()) -> Node:
        """Makes `output` the result of a step that is not looked into."""
        values = [self.value_of(tensor) for tensor in inputs]
        node = self._add(name, inputs=values, is_active=True, is_known=True)
        self._mark(node, output, [])
        return node

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__.rstrip("_")
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        arguments = tree_map_only(Tensor, self.value_of, (args, kwargs))
        inputs = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Value)]
        active = [value for value in inputs if value.is_active]
        weights = [value for value in inputs if value.node.is_weight]

        is_product = name in _PRODUCTS and len(active) == 1 and len(weights) == len(inputs) - 1
        if is_product or (name == "embedding" and weights):
            output = torch.randn(_product_shape(name, args), dtype=args[0].dtype)
            node = self._add(PROJECTION if is_product else EMBEDDING, inputs=inputs)
            node.is_active = node.is_known = True
            self._mark(node, output, [])
            return output

        result = _computed(func, args, kwargs, tensors)
        is_shaped = name.startswith(_SHAPED_LIKE)
        node = self._add(name, function=func, arguments=arguments, inputs=inputs)
        node.is_active = bool(active) and not is_shaped
        node.is_weight = bool(weights) and all(v.node.is_weight or v.size == 1 for v in inputs)
        is_quantised = "float8" in str(kwargs.get("dtype"))
        node.is_move = (func.is_view or name in _MOVES) and not is_quantised
        is_write = func._schema.is_mutable and bool(tensors)
        is_alias = is_write or func.is_view or name in ("_unsafe_view", "unsafe_split")
        shared: list[Node] = getattr(kwargs.get("out", tensors[0]), _MARK)[2] if is_alias else []
        shared += [node] * is_write
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        for output in outputs:
            self._mark(node, output, shared if is_alias else [])
        if is_shaped:  # which must not lead back to the tensor that lent its shape
            node.function, node.inputs = None, ()
            node.tensor = result.clone() if result.numel() <= LARGE else result
        return result

    def _add(self, name: str, **more: Any) -> Node:
        self.nodes.append(Node(len(self.nodes), name, self.module, **more))
        return self.nodes[-1]

    def _mark(self, node: Node, tensor: Tensor, writers: list[Node]) -> Value:
        value = Value(node, len(node.outputs), tuple(tensor.shape), tensor.dtype)
        node.outputs.append(value)
        setattr(tensor, _MARK, (self, value, writers))
        return value


def _product_shape(name: str, args: Sequence[Tensor]) -> tuple[int, ...]:
    if name == "embedding":
        return (*args[1].shape, args[0].shape[-1])
    left, right = args[1:3] if "add" in name else args[:2]
    return (*left.shape[:-1], right.shape[-1])


def _computed(func: Any, args: Any, kwargs: Any, tensors: Sequence[Tensor]) -> Any:
    """The op's result, or stand-ins if that would be large."""
    size = max((tensor.numel() for tensor in tensors), default=0)
    if torch.Tag.pointwise in func.tags and len(tensors) > 1:
        size = math.prod(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))
    if size <= LARGE or func.is_view:
        return func(*args, **kwargs)
    if func._schema.is_mutable:
        return args[0]
    args, kwargs = tree_map_only(
        Tensor, lambda t: torch.empty(t.shape, dtype=t.dtype, device="meta"), (args, kwargs)
    )
    kwargs |= {"device": "meta"} if "device" in kwargs else {}
    return tree_map_only(Tensor, lambda t: stand_in(t.shape, t.dtype), func(*args, **kwargs))


class Region:
    """All that leads to some values, back to what is already known or is among `starts`."""

    def __init__(self, *ends: Value, starts: Iterable[Node] = ()) -> None:
        self._ends, stops = ends, set(starts)
        seen: set[Node] = set()
        pending = [node for value in ends for node in (value.node, *value.writers)]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                if not (node.is_known or node in stops):
                    pending += [n for value in node.inputs for n in (value.node, *value.writers)]
        nodes = sorted(seen, key=lambda node: node.order)
        self.sources = [node for node in nodes if node.is_known or node in stops]
        self.nodes = [node for node in nodes if not (node.is_known or node in stops)]
        self.steps = [node for node in self.nodes if node.is_active and not node.is_move]

    def does_only(self, names: str) -> bool:
        """Data shows that a formula fits, and this that no other op waits for rarer data."""
        return {node.name for node in self.steps} <= set(names.split())

    def named(self, *names: str) -> list[Node]:
        return [node for node in self.nodes if node.name in names]

    def constants(self) -> list[float]:
        return list(dict.fromkeys(number for node in self.steps for number in node.constants))

    def fixed_operands(self) -> Iterator[Value]:
        """The weights, buffers and tables that its steps read."""
        return (value for node in self.steps for value in node.inputs if not value.is_active)

    def noise(self, scale: float = 1.0) -> dict[Node, Tensor]:
        return {node: scale * torch.randn(node.shape) for node in self.sources}

    def run(self, given: Mapping[Node, Tensor] = {}) -> list[Tensor]:
        """The ends, if each source, and any other node among `given`, had that output."""
        results = {node: [tensor.clone()] for node, tensor in given.items()}
        for node in (node for node in self.nodes if node not in given):
            if node.function:
                args, kwargs = tree_map_only(
                    Value, lambda v: results[v.node][v.index], node.arguments
                )
                tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
                results[node] = tree_leaves(_computed(node.function, args, kwargs, tensors))
            elif node.tensor is not None:
                is_large = node.tensor.numel() > LARGE
                results[node] = [node.tensor if is_large else node.tensor.clone()]
        return [results[value.node][value.index] for value in self._ends]

    def accept(self) -> None:
        for node in self.steps:
            node.is_known = True


def agree(got: Tensor, due: Tensor) -> bool:
    """Well within what tells two formulas apart. Zeros, as stand-ins give, agree with nothing."""
    if got.numel() != due.numel():
        return False
    error = (got.flatten() - due.flatten()).abs()
    return bool((error < 2e-5 * (due.flatten().abs() + due.abs().mean())).all())
