"""Accounts for every step of a recorded forward pass. What no part explains is not covered."""

import re
from collections.abc import Iterator

from torch import nn

from kernelproof.models import parts
from kernelproof.models.parts import Experts, Layer, Norm, Part, Uncovered
from kernelproof.models.trace import attention, delta_net, mlp
from kernelproof.models.trace.graph import EMBEDDING, PROJECTION, Node, Region, Value
from kernelproof.models.trace.norms import norm_of
from kernelproof.models.trace.recording import TOKENS, Recording, record

Found = Iterator[tuple[Node, Part]]  # each part, with a step that says where it is

_LAYER = re.compile(r"\.(\d+)(?:\.|$)")
_MOST_NAMED = 8


def survey(model: nn.Module) -> list[tuple[Layer, Part]]:
    """In the order in which they run. `model` is on the meta device, and is used up."""
    recording = record(model)
    nodes = recording.graph.nodes
    norms: dict[Node, Value] = {}
    found = [
        *_norms(recording, norms),
        *_convolutions(recording),
        *(
            (call.nodes[0], part)
            for call in recording.attentions
            for part in attention.parts_of(call, recording, norms)
        ),
        *_mixtures(recording),
    ]
    for node, part in list(found):
        if isinstance(part, Norm) and part.form == "gated":
            x = norms[node]
            found += [(x.node, each) for each in delta_net.parts_before(x, nodes)]
    for node in (node for node in nodes if node.name == PROJECTION):
        if activation := mlp.activation_before(node):
            found.append((node, activation))
    found += _gates_and_caps(nodes)
    found += _the_rest(nodes)

    found.sort(key=lambda entry: entry[0].order)
    placed = [(_layer(node.module), part) for node, part in found]
    return [*placed, *_never_run(model, recording), (None, parts.Sampling(recording.vocabulary))]


def _layer(path: str) -> Layer:
    return int(found[1]) if (found := _LAYER.search(path)) else None


def _name(path: str) -> str:
    """Within its layer."""
    return _LAYER.split(path, 1)[-1] or ("layer" if path else "model")


def _norms(recording: Recording, inputs: dict[Node, Value]) -> Found:
    known: dict[object, Norm | None] = {}
    for call in recording.calls:
        if norm := norm_of(call, known):
            steps = [node for node in call.nodes if node.is_active]
            for node in steps:
                node.is_known, inputs[node] = True, call.inputs[0]
            yield steps[0], norm


def _convolutions(recording: Recording) -> Found:
    nodes = recording.graph.nodes
    for node in (node for node in nodes if node.name == "convolution" and node.is_active):
        layer = _layer(node.module)
        later = [each for each in nodes[node.order :] if _layer(each.module) == layer]
        if part := delta_net.convolution_of(node, later):
            yield node, part


def _mixtures(recording: Recording) -> Found:
    known: dict[object, Experts | None] = {}
    for call in recording.experts:
        _, ids, weights = call.inputs
        routing = Region(ids, weights)
        if router := mlp.router_of(ids, weights):
            yield call.nodes[0], router
        count = router.experts if router else routing.sources[-1].shape[-1]
        settings = [it for it in vars(call.module).items() if isinstance(it[1], int | float | str)]
        shapes = [weight.shape for weight in call.module.parameters()]
        key = (*map(type, call.module.modules()), ids.shape, count, *settings, *shapes)
        if key not in known:
            known[key] = mlp.experts_of(call, count)
        why = "each is not two projections around a gated activation that we have"
        yield call.nodes[0], known[key] or Uncovered(_name(call.path), why)


def _gates_and_caps(nodes: list[Node]) -> Found:
    for node in (node for node in nodes if node.name == "mul" and not node.is_known):
        origins = [value.origin().node for value in node.inputs if value.is_active]
        inner = next((n for n in origins if n.name in ("sigmoid", "tanh") and not n.is_known), None)
        if inner is None:
            continue
        if inner.name == "sigmoid" and len(origins) == 2 and _is_projected(inner):
            sizes = [value.size for value in node.inputs]
            width = sizes[0] // TOKENS
            if sizes[0] == sizes[1] or inner.outputs[0].size == TOKENS:
                node.is_known = inner.is_known = True
                yield node, parts.OutputGate(width) if sizes[0] == sizes[1] else parts.SHARED_GATE
        elif inner.name == "tanh" and len(node.constants) == 1:
            divided, [cap] = inner.inputs[0].origin().node, node.constants
            if divided.name == "div" and divided.constants == [cap] and cap > 0:
                node.is_known = inner.is_known = divided.is_known = True
                yield node, parts.Softcap(node.shape[-1], cap)


def _is_projected(node: Node) -> bool:
    region = Region(*node.inputs)
    return not region.steps and [source.name for source in region.sources] == [PROJECTION]


def _the_rest(nodes: list[Node]) -> Found:
    left: dict[str, list[Node]] = {}
    for node in nodes:
        if node.name in (PROJECTION, EMBEDDING):
            yield node, parts.PROJECTIONS if node.name == PROJECTION else parts.EMBEDDING
        elif node.is_active and not (node.is_known or node.is_move):
            left.setdefault(node.module, []).append(node)
    for path, steps in left.items():
        if all(map(_is_sum_or_factor, steps)):
            yield steps[0], parts.SUMS
            continue
        names = list(dict.fromkeys(node.name.lstrip("_") for node in steps))
        listed = ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)
        yield steps[0], Uncovered(_name(path), f"no op of ours fits its {listed}")


def _is_sum_or_factor(node: Node) -> bool:
    arrays = [value for value in node.inputs if value.is_active or value.size > 1]
    is_factor = node.name in ("mul", "div") and arrays == node.inputs[:1]
    return node.name == "add" or is_factor or (node.name == "mul" and len(arrays) == 1)


def _never_run(model: nn.Module, recording: Recording) -> Iterator[tuple[Layer, Part]]:
    """Within the layers that ran, such as cross-attention: modules whose weights nothing read."""
    used = {id(node.tensor) for node in recording.graph.nodes}
    used |= {id(weight) for call in recording.experts for weight in call.module.parameters()}
    stacks = {_LAYER.split(c.path, 1)[0] for c in recording.calls if _layer(c.path) is not None}
    reported: tuple[str, ...] = ()
    for path, module in model.named_modules():
        is_in_stack = _layer(path) is not None and _LAYER.split(path, 1)[0] in stacks
        weights = [id(weight) for weight in module.parameters()] if is_in_stack else []
        if weights and used.isdisjoint(weights) and not path.startswith(reported):
            reported += (f"{path}.",)
            yield _layer(path), Uncovered(_name(path), "it does not run on a prompt of text alone")
