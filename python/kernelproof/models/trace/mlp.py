"""Gated activations, routers and experts."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.models.parts import Activation, Experts, Router
from kernelproof.models.trace.graph import PROJECTION, Graph, Node, Region, Value, agree
from kernelproof.models.trace.recording import Call

_FUNCTIONS: Mapping[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
_ACTIVATION_STEPS = "add div erf gelu mul pow sigmoid silu tanh"
_ROUTER_STEPS = (
    "add bitwise_not clamp div gather masked_fill max mul scatter sigmoid _softmax sum topk"
)
_ROUTER_TRIALS = 12


def without_bias(value: Value) -> Value:
    """Accepts the sum as part of a projection, if it adds only weights to one."""
    node = value.origin().node
    if node.name == "add" and len(node.inputs) == 2:
        rows, bias = sorted(node.inputs, key=lambda each: not each.is_active)
        if bias.node.is_weight and rows.origin().node.name == PROJECTION:
            return rows
    return value


def activation_before(projection: Node) -> Activation | None:
    """It may follow two projections, or one that holds the gates and the ups."""
    rows = next(value for value in projection.inputs if value.is_active)
    if rows.origin().node.name != "mul" or rows.origin().node.is_known:
        return None
    region = Region(rows)
    if any(node.name != PROJECTION for node in region.sources) or any(region.fixed_operands()):
        return None
    numbers = [number for number in region.constants() if number > 0]
    parts = [Activation(name, rows.shape[-1]) for name in _FUNCTIONS]
    if not region.does_only(_ACTIVATION_STEPS):
        pairs = (
            itertools.permutations(numbers, 2) if region.does_only("add clamp mul sigmoid") else ()
        )
        parts = [Activation("swigluoai", rows.shape[-1], *pair) for pair in pairs]
    # Small inputs tell the two GELUs apart, and large ones reach any clamp.
    trials = [region.noise(scale) for scale in (1, 2 * max(numbers, default=1))]
    results = [region.run(given)[0] for given in trials]
    for part, way in itertools.product(parts, range(3)):
        halves = [_gate_and_up(list(given.values()), way) for given in trials]
        if all(h and agree(got, _gated(part, *h)) for got, h in zip(results, halves, strict=True)):
            region.accept()
            return part
    return None


def _gate_and_up(sources: list[Tensor], way: int) -> list[Tensor]:
    """The gate is first, second, or at the even columns."""
    if len(sources) == 1 and sources[0].shape[-1] % 2 == 0:
        [both] = sources
        sources = [both[..., ::2], both[..., 1::2]] if way == 2 else list(both.chunk(2, -1))
    is_pair = len(sources) == 2 and sources[0].shape == sources[1].shape
    return sources[:: -1 if way == 1 else 1] if is_pair else []


def _gated(part: Activation, gate: Tensor, up: Tensor) -> Tensor:
    if part.function in _FUNCTIONS:
        return _FUNCTIONS[part.function](gate) * up
    gate = gate.clamp(max=part.limit)
    return (up.clamp(-part.limit, part.limit) + 1) * gate * (part.alpha * gate).sigmoid()


def router_of(ids: Value, weights: Value) -> Router | None:
    region = Region(ids, weights)
    if len(region.sources) != 1 or not region.does_only(_ROUTER_STEPS):
        return None
    if any(number > 1e-6 for node in region.named("clamp") for number in node.constants):
        return None  # anything more than a floor under the sum
    [logits] = region.sources
    experts, topk = logits.shape[-1], ids.shape[-1]
    fixed = [value.origin().node for value in region.fixed_operands() if value.size == experts]
    trials = []
    for _ in range(_ROUTER_TRIALS):
        # A bias above 0 that decides among the best, as trained ones do.
        given = region.noise() | {node: torch.rand(node.shape) / 4 for node in fixed[:1]}
        chosen, factors = (each.reshape(-1, topk) for each in region.run(given))
        got = torch.zeros(len(chosen), experts).scatter(1, chosen.long(), factors)
        trials.append((got, given[logits].view(-1, experts), given[fixed[0]] if fixed else None))
    for part in _routers(region, experts, topk, bool(fixed)):
        if all(agree(got, _routed(part, x, bias)) for got, x, bias in trials):
            region.accept()
            return part
    return None


def _routers(region: Region, experts: int, topk: int, bias: bool) -> Iterator[Router]:
    """The simplest come first. Only sigmoid scores can be in groups."""
    choices = [(node.inputs[0].shape[-1], node.shape[-1]) for node in region.named("topk")]
    groups = [
        (count, kept) for count, kept in choices if kept < count < experts and not experts % count
    ]
    factors = [1.0, *(number for node in region.named("mul") for number in node.constants)]
    for scoring, grouping in [("softmax", (1, 1)), *(("sigmoid", g) for g in [(1, 1), *groups])]:
        for factor, renormalized in itertools.product(factors, (True, False)):
            yield Router(scoring, experts, topk, renormalized, bias, *grouping, factor)


def _routed(part: Router, logits: Tensor, bias: Tensor | None) -> Tensor:
    """Each expert's weight for each token."""
    scores = logits.softmax(-1) if part.scoring == "softmax" else logits.sigmoid()
    ranks = (scores if bias is None else scores + bias.flatten()).unflatten(1, (part.groups, -1))
    merit = ranks.topk(min(1 + part.bias, ranks.shape[-1])).values.sum(-1)
    dropped = merit < merit.topk(part.kept_groups).values[:, -1:]
    ids = ranks.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(part.topk).indices
    weights = scores.gather(1, ids)
    weights = weights / weights.sum(-1, keepdim=True) if part.renormalized else weights
    return torch.zeros_like(scores).scatter(1, ids, part.factor * weights)


def experts_of(call: Call, count: int) -> Experts | None:
    """Sends one token to the first of `count` experts, and one to the last."""
    try:
        first, last = (_expert(call, expert) for expert in (0, count - 1))
    except (RuntimeError, IndexError):  # the router has choices that are not its experts
        return None
    return replace(first, experts=count) if first and first == last else None


def _expert(call: Call, expert: int) -> Experts | None:
    rows, ids, _ = call.inputs
    token = torch.randn([*[1] * (len(rows.shape) - 1), rows.shape[-1]])
    chosen = torch.full([1] * len(ids.shape), expert, dtype=ids.dtype)
    weight, graph = torch.rand(chosen.shape), Graph()
    source, factor = graph.opaque("token", token), graph.opaque("weight", weight)
    with graph:
        result = graph.value_of(call.module(token, chosen, weight))

    *ups, down = [node for node in graph.nodes if node.name == PROJECTION] or [source]
    has_bias = any(len(node.inputs) > 2 for node in (*ups, down))
    for node in graph.nodes:
        if node.name == "add" and without_bias(node.outputs[0]) is not node.outputs[0]:
            node.name, node.is_known, has_bias = PROJECTION, True, True
    inputs = Region(*(value for node in ups for value in node.inputs if value.is_active))
    if not ups or inputs.sources != [source] or not inputs.does_only("index index_select"):
        return None
    activation, output = activation_before(down), Region(result)
    if not activation or not output.does_only("add index index_add index_put mul sum"):
        return None
    if len(output.sources) != 2 or output.sources[0] is not factor:
        return None
    given = output.noise()
    if not agree(
        output.run(given)[0], given[output.sources[1]].flatten() * given[factor].flatten()
    ):
        return None
    sizes = (0, ids.shape[-1], rows.shape[-1], activation.width)
    return Experts(activation.function, *sizes, activation.alpha, activation.limit, has_bias)
