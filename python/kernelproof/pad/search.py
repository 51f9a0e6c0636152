"""Find the cheapest geometry that engines accept on a number of ranks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kernelproof.errors import UsageError
from kernelproof.pad.families import Family
from kernelproof.pad.formats import Format
from kernelproof.pad.geometry import Axis, Geometry, moves, round_up
from kernelproof.pad.rules import Rule

MAX_RANKS = 1024
_ATTENTION_AXES = (Axis.QUERY, Axis.ATTENDED, Axis.KV)
_LINEAR_AXES = (Axis.LINEAR_QKV, Axis.LINEAR_VALUE, Axis.LINEAR_HEADS)


@dataclass(frozen=True)
class Request:
    """One model to pad, and what constrains it."""

    family: Family
    stock: Geometry
    storage: frozenset[tuple[Rule, Format]]
    attention_layers: int = 1  # weighs a model's cost against its drafter's
    keep_group_size: bool = False
    intermediate: int | None = None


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
    query, attended, kv = map(geometry.size, _ATTENTION_AXES)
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
            if _keeps_blocks(request, option, ranks, _ATTENTION_AXES):
                best[kv] = option
    if not best:
        raise UsageError(_why_blocks_break(request, ranks, _ATTENTION_AXES, "attention"))
    return sorted(best.values(), key=lambda option: _cost(request, option))


def _head_counts(request: Request, ranks: int) -> Iterator[tuple[int, int]]:
    """Each (query, KV) count that splits, until one rank holds as much as the whole model did."""
    stock = request.stock
    shared = [kv for kv in range(stock.num_key_value_heads, ranks) if ranks % kv == 0]
    first = round_up(stock.num_key_value_heads, ranks)
    for kv in (*shared, *range(first, stock.num_key_value_heads * ranks + 1, ranks)):
        fewest = kv * stock.group_size
        most = fewest if request.keep_group_size else stock.num_attention_heads * ranks
        step = math.lcm(kv, ranks)
        yield from ((heads, kv) for heads in range(round_up(fewest, step), most + 1, step))


def _loads(request: Request, heads: int) -> bool:
    return (
        not request.family.heads_divide_hidden
        or heads == request.stock.num_attention_heads
        or request.stock.hidden_size % heads == 0
    )


def _keeps_blocks(request: Request, option: Geometry, ranks: int, axes: tuple[Axis, ...]) -> bool:
    """Each rank gets whole blocks, and no block is torn apart, which would need requantising."""
    for rule, stored in request.storage:
        if rule.axis in axes and ranks > 1:
            multiple = option.pieces(rule.axis, ranks) * stored.shard_multiple[rule.dim]
            block = stored.block(rule.dim)
            if any(section.size % multiple for section in option.sections(rule.axis)):
                return False
            if block > 1 and any(
                move.source % block or move.target % block
                for move in moves(request.stock, option, rule.axis)
            ):
                return False
    return True


def _finish(request: Request, geometry: Geometry, ranks: int) -> Geometry:
    """The MLP and the linear attention constrain nothing else, so each is settled alone."""
    geometry = replace(geometry, intermediate_size=_mlp_width(request, ranks))
    keys, values = geometry.linear_num_key_heads, geometry.linear_num_value_heads
    if not keys:
        return geometry
    for padded in range(round_up(keys, ranks), keys * ranks + 1, ranks):
        option = replace(
            geometry, linear_num_key_heads=padded, linear_num_value_heads=padded * values // keys
        )
        if _keeps_blocks(request, option, ranks, _LINEAR_AXES):
            return option
    raise UsageError(_why_blocks_break(request, ranks, _LINEAR_AXES, "linear-attention"))


def _mlp_width(request: Request, ranks: int) -> int:
    uses = [(rule.dim, stored) for rule, stored in request.storage if rule.axis is Axis.MLP]
    per_rank = math.lcm(*(stored.shard_multiple[dim] for dim, stored in uses))
    stock, asked, step = request.stock.intermediate_size, request.intermediate, ranks * per_rank
    if ranks == 1 and asked in (None, stock):
        return stock
    if asked is None:
        return round_up(stock, step)
    if asked < stock or asked % step:
        blocks = f" ({ranks} ranks, each a multiple of {per_rank})" if per_rank > 1 else ""
        raise UsageError(
            f"--intermediate {asked} must be at least {stock} and a multiple of {step}{blocks}: "
            f"the next that fits is {round_up(max(asked, stock), step)}"
        )
    return asked


def _why_nothing_loads(request: Request, ranks: int) -> str:
    stock, hidden = request.stock, request.stock.hidden_size
    if hidden % ranks:
        reason = f"no multiple of {ranks} divides {hidden}"
    else:
        size = f"exactly {stock.group_size}" if request.keep_group_size else f"{stock.group_size}+"
        reason = f"none that does forms KV groups of {size} heads that split {ranks} ways"
    possible = [
        str(count)
        for count in range(2, 17)
        if any(_loads(request, heads) for heads, _ in _head_counts(request, count))
    ]
    return (
        f"no head count works on {ranks} ranks: it must be a multiple of {ranks}, and "
        f"transformers' {request.family.name} config refuses one that does not divide hidden_size "
        f"({hidden}), even with head_dim set; {reason}. "
        f"Rank counts up to 16 that this loader allows: {', '.join(possible) or 'none'}"
    )


def _why_blocks_break(request: Request, ranks: int, axes: tuple[Axis, ...], what: str) -> str:
    blocked = sorted(
        f"{rule.label} ({stored.name})"
        for rule, stored in request.storage
        if rule.axis in axes and stored.shard_multiple[rule.dim] > 1
    )
    return (
        f"no {what} head count gives each of {ranks} ranks whole quantisation blocks of "
        f"{', '.join(blocked)}, short of giving each rank more heads than the model has. "
        "Pad the unquantised model, then quantise it"
    )
