"""Find the cheapest geometry that engines accept on a number of ranks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.families import Family
from kernelproof.pad.formats import WHOLE, Format
from kernelproof.pad.geometry import (
    ATTENTION_AXES,
    LINEAR_AXES,
    WIDTHS,
    Axis,
    Geometry,
    moves,
    round_up,
)
from kernelproof.pad.model import HeadLimit
from kernelproof.pad.rules import Rule

MAX_RANKS = 1024
CHOICES = range(2, 17)
# Of each rank's MLP width: what activation kernels need, and what the matrix kernels run best on.
VECTOR, TILE = 8, 64


@dataclass(frozen=True)
class Request:
    """One model to pad, and what constrains it."""

    family: Family
    stock: Geometry
    storage: frozenset[tuple[Rule, Format]]
    attention_layers: int = 1  # weighs a model's cost against its drafter's
    head_limit: HeadLimit = HeadLimit.NONE
    keep_group_size: bool = False
    intermediate: int | None = None

    def uses(self, axes: tuple[Axis, ...]) -> list[tuple[Rule, Format]]:
        return [(rule, stored) for rule, stored in self.storage if rule.axis in axes]


def cheapest(request: Request, ranks: int) -> Geometry:
    return _finish(request, _attention_options(request, ranks)[0], ranks)


def cheapest_pair(target: Request, drafter: Request, ranks: int) -> tuple[Geometry, Geometry]:
    """Both gain KV heads by one factor, which keeps the ratio of their KV bytes per token."""
    target_kv, drafter_kv = target.stock.num_key_value_heads, drafter.stock.num_key_value_heads
    drafter_options = _attention_options(drafter, ranks)
    pairs = [
        (ours, theirs)
        for ours in _attention_options(target, ranks)
        for theirs in drafter_options
        if ours.num_key_value_heads * drafter_kv == theirs.num_key_value_heads * target_kv
    ]
    if not pairs:
        raise UsageError(
            f"no head counts for {ranks} ranks keep the KV heads of the model and the drafter at "
            f"{target_kv}:{drafter_kv}. Pad each alone if the engine allows another ratio"
        )
    ours, theirs = min(pairs, key=lambda pair: _cost(target, pair[0]) + _cost(drafter, pair[1]))
    return _finish(target, ours, ranks), _finish(drafter, theirs, ranks)


def _cost(request: Request, geometry: Geometry) -> int:
    """The number of attention weights."""
    query, attended, kv = map(geometry.size, (Axis.QUERY, Axis.ATTENDED, Axis.KV))
    return (query + attended + 2 * kv) * geometry.hidden_size * request.attention_layers


def _attention_options(request: Request, ranks: int) -> list[Geometry]:
    """The best geometry for each KV head count, cheapest first."""
    stock = request.stock
    splits = [(heads, kv) for heads, kv in _head_counts(request, ranks) if _loads(request, heads)]
    if not splits:
        raise UsageError(_why_nothing_loads(request, ranks))

    best: dict[int, Geometry] = {}
    for heads, kv in splits:
        if kv not in best:
            option = replace(stock, num_attention_heads=heads, num_key_value_heads=kv)
            if _keeps_blocks(request, option, ranks, ATTENTION_AXES):
                best[kv] = option
    if not best:
        raise UsageError(_why_blocks_break(request, ranks, ATTENTION_AXES, "attention"))
    return sorted(best.values(), key=lambda option: _cost(request, option))


def _head_counts(request: Request, ranks: int) -> Iterator[tuple[int, int]]:
    """Each (query, KV) count that splits, until one rank holds as much as the whole model did."""
    stock = request.stock
    shared = [kv for kv in range(stock.num_key_value_heads, ranks) if ranks % kv == 0]
    first = round_up(stock.num_key_value_heads, ranks)
    for kv in (*shared, *range(first, stock.num_key_value_heads * ranks + 1, ranks)):
        fewest = kv * stock.group_size
        most = (
            fewest
            if request.keep_group_size or stock.kv_lora_rank
            else stock.num_attention_heads * ranks
        )
        step = math.lcm(kv, ranks)
        yield from ((heads, kv) for heads in range(round_up(fewest, step), most + 1, step))


def _loads(request: Request, heads: int) -> bool:
    return (
        request.head_limit is HeadLimit.NONE
        or heads == request.stock.num_attention_heads
        or (request.head_limit is HeadLimit.DIVIDE_HIDDEN and not request.stock.hidden_size % heads)
    )


def _keeps_blocks(request: Request, option: Geometry, ranks: int, axes: tuple[Axis, ...]) -> bool:
    return not any(_breaks(request, option, ranks, *use) for use in request.uses(axes))


def _breaks(request: Request, option: Geometry, ranks: int, rule: Rule, stored: Format) -> bool:
    """Whether a rank would get part of a block, or padding would call for requantising."""
    multiple, sections = stored.shard_multiple[rule.dim], option.sections(rule.axis)
    if ranks > 1 and any(each.size % (each.pieces(ranks) * multiple) for each in sections):
        return True
    block, run = stored.block(rule.dim), stored.closed_runs[rule.dim]
    if sections == request.stock.sections(rule.axis) or block == run == 1:
        return False
    return run == WHOLE or any(
        move.source % block or move.target % block or move.length % run
        for move in moves(request.stock, option, rule.axis)
    )


def _finish(request: Request, geometry: Geometry, ranks: int) -> Geometry:
    """The MLPs and the linear attention constrain nothing else, so each is settled alone."""
    geometry, stock = _linear_heads(request, geometry, ranks), request.stock.widths()
    first = next(iter(stock))
    is_fine = geometry == request.stock and (
        ranks == 1 or all(w % _step(request, key, ranks, VECTOR) == 0 for key, w in stock.items())
    )
    if is_fine and request.intermediate in (None, stock[first]):
        return geometry  # served as it is, so tiles alone are no reason for a copy

    widths: dict[str, Any] = {key: _mlp_width(request, key, ranks) for key in stock}
    if request.intermediate is not None:
        widths[first] = _asked_width(request, first, ranks, request.intermediate)
    geometry = replace(geometry, **widths)
    for key in stock:
        if not _keeps_blocks(request, geometry, ranks, WIDTHS[key]):
            raise UsageError(
                f"{key} ({stock[key]}) cannot grow without requantising: dummies would share a "
                f"block or a zero point with real weights of {_blocked(request, WIDTHS[key])}. "
                "Pad the unquantised model, then quantise it"
            )
    return geometry


def _linear_heads(request: Request, geometry: Geometry, ranks: int) -> Geometry:
    keys, values = geometry.linear_num_key_heads, geometry.linear_num_value_heads
    if not keys:
        return geometry
    for padded in range(round_up(keys, ranks), keys * ranks + 1, ranks):
        option = replace(
            geometry, linear_num_key_heads=padded, linear_num_value_heads=padded * values // keys
        )
        if _keeps_blocks(request, option, ranks, LINEAR_AXES):
            return option
    raise UsageError(_why_blocks_break(request, ranks, LINEAR_AXES, "linear-attention"))


def _step(request: Request, key: str, ranks: int, multiple: int) -> int:
    """What a width must be a multiple of, to give each rank whole blocks and such a `multiple`."""
    if request.stock.widths()[key] < TILE:
        multiple = 1  # narrower than one tile, it is no model for those kernels at any rank count
    blocks = (stored.shard_multiple[rule.dim] for rule, stored in request.uses(WIDTHS[key]))
    return ranks * math.lcm(multiple, *blocks)


def _mlp_width(request: Request, key: str, ranks: int) -> int:
    stock = request.stock.widths()[key]
    return round_up(stock, _step(request, key, ranks, TILE)) if ranks > 1 else stock


def _asked_width(request: Request, key: str, ranks: int, asked: int) -> int:
    stock, step = request.stock.widths()[key], _step(request, key, ranks, 1)
    if asked < stock or asked % step:
        blocks = f" ({ranks} ranks, each a multiple of {step // ranks})" if step > ranks else ""
        raise UsageError(
            f"--intermediate {asked} must be at least {stock} and a multiple of {step}{blocks}: "
            f"the next that fits is {round_up(max(asked, stock), step)}"
        )
    return asked


def _why_nothing_loads(request: Request, ranks: int) -> str:
    stock, hidden = request.stock, request.stock.hidden_size
    refused = f"one that does not divide hidden_size ({hidden}), even with head_dim set; "
    if request.head_limit is HeadLimit.UNCHANGED:
        refused = f"any but {stock.num_attention_heads}, by which it checks the rotary factors"
    elif hidden % ranks:
        refused += f"no multiple of {ranks} divides {hidden}"
    else:
        size = f"exactly {stock.group_size}" if request.keep_group_size else f"{stock.group_size}+"
        refused += f"none that does forms KV groups of {size} heads that split {ranks} ways"
    possible = [
        str(count)
        for count in CHOICES
        if any(_loads(request, heads) for heads, _ in _head_counts(request, count))
    ]
    return (
        f"no head count works on {ranks} ranks: the heads must split {ranks} ways, and "
        f"transformers' {request.family.name} config refuses {refused}. "
        f"Rank counts up to {CHOICES[-1]} that this loader allows: {', '.join(possible) or 'none'}"
    )


def _blocked(request: Request, axes: tuple[Axis, ...]) -> str:
    names = {
        f"{rule.label} ({stored.name})"
        for rule, stored in request.uses(axes)
        if stored.shard_multiple[rule.dim] > 1 or stored.closed_runs[rule.dim] != 1
    }
    return ", ".join(sorted(names))


def _why_blocks_break(request: Request, ranks: int, axes: tuple[Axis, ...], what: str) -> str:
    return (
        f"no {what} head count gives each of {ranks} ranks whole quantisation blocks of "
        f"{_blocked(request, axes)}, with no dummy under a real zero point, short of giving each "
        "rank more heads than the model has. Pad the unquantised model, then quantise it"
    )
