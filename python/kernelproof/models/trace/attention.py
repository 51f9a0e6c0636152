"""Attention, and the rotation of its queries and keys."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from kernelproof.models.parts import Attention, Mrope, Part, Rope, Uncovered
from kernelproof.models.trace.graph import PROJECTION, Node, Region, Value, agree
from kernelproof.models.trace.recording import Call, Recording

_STEPS = "add amax bmm cat div max mul _softmax sub tanh"
_TABLES = ("cos", "sin", "polar")
_FAR = (1 << 21) + 12_345  # a position past any window, and at no edge of a chunk


class _Rotation(NamedTuple):
    rotated: int
    at_the_end: bool
    adjacent_pairs: bool


def parts_of(call: Call, recording: Recording, norms: Mapping[Node, Value]) -> Iterator[Part]:
    """`norms` leads from the steps of each norm to its input."""
    q, k, _ = (value.node.inputs[0] for value in call.inputs[:3])
    attention = _attention(call, recording)
    for node in call.nodes:  # also if it is uncovered, which is said once
        node.is_known |= node.is_active
    if isinstance(attention, Attention):
        attention = _with_latent(attention, call, norms)

    heads, kv_heads, size = q.shape[1], k.shape[1], q.shape[-1]
    ends = [_before_norms_and_factors(value, norms) for value in (q, k)]
    regions = [Region(end) for end in ends]
    ours, theirs = (_rotation(region, size) for region in regions)
    if ours and ours == theirs:
        if isinstance(attention, Attention) and attention.latent:
            kv_heads = 1
        yield Rope(heads, kv_heads, size, *ours)
        sections = _sections(regions[0], recording, ours.rotated // 2)
        if sections and not (ours.at_the_end or ours.adjacent_pairs) and sections[0]:
            yield Mrope(heads, kv_heads, size, *sections)
        elif sections:
            yield Uncovered("mrope", "its axes share the frequencies in a way that `mrope` lacks")
        for region in regions:
            region.accept()
    yield attention


def _attention(call: Call, recording: Recording) -> Attention | Uncovered:
    q, k, v, *mask = call.inputs
    if not mask:
        return Uncovered("attention", "it has no causal mask")
    rule = None if mask[0].is_active else recording.masks.get(mask[0].origin().node)
    if rule is None:
        return Uncovered("attention", "the model makes a mask or a bias of its own")
    if (window := _window(rule)) is None:
        return Uncovered("attention", "its mask is neither causal nor a sliding window")

    region = Region(*call.outputs, starts=[value.node for value in (q, k, v)])
    if len(region.sources) == 3 and len(q.shape) == 4 and region.does_only(_STEPS):
        given = region.noise()
        [got], tensors = region.run(given), [given[value.node] for value in (q, k, v)]
        weights = [node.tensor for node in region.nodes if node.is_weight and not node.function]
        sinks = next((w for w in weights if w is not None and w.shape == (q.shape[1],)), None)
        numbers = [number for number in region.constants() if number > 0]
        scales = [*numbers, *(1 / number for number in numbers), 1.0]
        for scale, cap in itertools.product(scales, numbers if region.named("tanh") else [0.0]):
            part = Attention(
                *(q.shape[1], k.shape[1], q.shape[3], scale),
                *(v.shape[3] * (v.shape[3] != q.shape[3]), window, cap, sinks is not None),
            )
            if agree(got, _formula(part, sinks, *tensors)):
                return part
    return Uncovered("attention", "it is not a softmax of scaled, capped or sunk scores")


def _formula(part: Attention, sinks: Tensor | None, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (each.repeat_interleave(part.heads // part.kv_heads, 1) for each in (k, v))
    scores = part.scale * q @ k.mT
    scores = part.softcap * (scores / part.softcap).tanh() if part.softcap else scores
    age = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    scores = scores.masked_fill((age < 0) | (age >= (part.window or _FAR)), -torch.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.view(-1, 1, 1).expand(*scores.shape[:-1], 1)], -1)
    return (scores.softmax(-1)[..., : k.shape[2]] @ v).transpose(1, 2)


@lru_cache(maxsize=8)
def _window(rule: Callable[..., Tensor]) -> int | None:
    """0 for a causal mask, and None for any other that is not a window."""
    zero, keys, windows = torch.tensor(0), torch.arange(_FAR + 9), set()
    for query in (_FAR, _FAR + 1):
        try:
            seen = rule(zero, zero, torch.tensor(query), keys).expand(keys.shape)
        except IndexError:  # it looks each token up
            return None
        count = int(seen.sum())
        if not (0 < count <= query + 1 and seen[query + 1 - count : query + 1].all()):
            return None
        windows.add(count % (query + 1))
    return windows.pop() if len(windows) == 1 else None


def _with_latent(part: Attention, call: Call, norms: Mapping[Node, Value]) -> Attention:
    """If one projection of a normed latent gives the values, and each head's own part of a key."""
    q, k, v = (Region(value.node.inputs[0]) for value in call.inputs[:3])
    if len(v.sources) != 1 or v.steps or len(k.sources) != 2 or v.sources[0] not in k.sources:
        return part
    own = v.sources[0].shape[-1] // part.heads - (part.value_size or part.head_size)
    if not (latent := _latent_width(v.sources[0], norms)) or not 0 < own < part.head_size:
        return part
    query_latent = _latent_width(q.sources[0], norms)
    is_hidden = query_latent == _latent_width(
        next(s for s in k.sources if s not in v.sources), norms
    )
    rotated, query_latent = part.head_size - own, 0 if is_hidden else query_latent
    return replace(part, kv_heads=1, latent=latent, rotated=rotated, query_latent=query_latent)


def _latent_width(node: Node, norms: Mapping[Node, Value]) -> int:
    rows = next((value for value in node.inputs if value.is_active), None)
    if node.name != PROJECTION or rows is None:
        return 0
    return rows.shape[-1] if _before_factors(rows).origin().node in norms else 0


def _before_factors(value: Value) -> Value:
    while (node := value.origin().node).name == "mul" and not node.is_known:
        active = [each for each in node.inputs if each.is_active]
        fixed = [each for each in node.inputs if not each.is_active]
        if len(active) != 1 or Region(*fixed).named(*_TABLES):
            break
        value = active[0]
    return value


def _before_norms_and_factors(value: Value, norms: Mapping[Node, Value]) -> Value:
    """Some models scale or normalise a head after they rotate it."""
    value = _before_factors(value)
    while (node := value.origin().node) in norms:
        value = _before_factors(norms[node])
    return value


def _rotation(region: Region, size: int) -> _Rotation | None:
    """Each input holds its own number. With no turn, a result shows which one it came from, and
    with a quarter turn, which is its partner."""
    if not (region.named(*_TABLES) and region.does_only("add mul neg sub")):
        return None
    if any(not Region(value).named(*_TABLES) for value in region.fixed_operands()):
        return None
    count, numbered = 1, {}
    for node in region.sources:
        numbered[node] = torch.arange(count, count + node.outputs[0].size).view(node.shape).float()
        count += node.outputs[0].size

    def turned(cos: float, sin: float, inputs: Mapping[Node, Tensor]) -> Tensor:
        entries = {"cos": cos, "sin": sin, "polar": complex(cos, sin)}
        tables = {
            node: torch.full(node.shape, entries[node.name]) for node in region.named(*_TABLES)
        }
        return region.run({**inputs, **tables})[0]

    gain = turned(1.0, 0.0, {node: torch.ones(node.shape) for node in region.sources})  # YaRN's
    if gain.shape[-1] != size:
        return None
    own, partner, between = (
        (turned(cos, sin, numbered) / gain).reshape(-1, size)
        for cos, sin in ((1.0, 0.0), (0.0, 1.0), (0.6, 0.8))
    )
    own, partner = own.round(), partner.round()
    is_turned = own[0] != partner[0]
    rotated = int(is_turned.sum())
    at_the_end = rotated < size and bool(is_turned[-1])
    columns = slice(size - rotated, size) if at_the_end else slice(rotated)
    if (
        not rotated
        or rotated % 2
        or not agree(between, torch.where(is_turned, 0.6 * own + 0.8 * partner, own))
    ):
        return None

    # In the order of the inputs: queries and keys may both be stored in another.
    own, order = own[:, columns].sort(-1)
    partner = partner[:, columns].gather(-1, order)
    for is_adjacent, shape, axis in ((False, (2, -1), 1), (True, (-1, 2), 2)):
        first, second = own.unflatten(1, shape).unbind(axis)
        due = torch.stack([-second, first], axis).flatten(1)
        if torch.equal(partner, due) or torch.equal(
            partner, -due
        ):  # a table's sines may be negated
            return _Rotation(rotated, at_the_end, is_adjacent)
    return None


def _sections(
    region: Region, recording: Recording, pairs: int
) -> tuple[tuple[int, ...], bool] | None:
    """If positions have three axes: how many frequencies follow each, and whether they alternate.
    There are no counts if they lie in some other way."""
    table = region.named(*_TABLES)[0]
    call = next(call for call in recording.calls if call.path == table.module)
    if len(call.inputs) != 2 or (len(table.shape) < 4 and len(call.inputs[1].shape) < 3):
        return None
    try:  # token t is at 1 on axis t, and at 0 on the others
        _, sin = call.module(torch.zeros(1), torch.eye(3, dtype=torch.long)[:, None])
        follows = sin.reshape(3, -1)[:, :pairs] != 0
    except (RuntimeError, TypeError, ValueError, IndexError):
        return (), False
    counts, axes = follows.sum(1), follows.int().argmax(0)
    index = torch.arange(pairs)
    if (follows.sum(0) == 1).all():
        if torch.equal(axes, torch.arange(3).repeat_interleave(counts)):
            return tuple(counts.tolist()), False
        if torch.equal(axes, torch.where(index < 3 * counts[index % 3], index % 3, 0)):
            return tuple(counts.tolist()), True
    return (), False
