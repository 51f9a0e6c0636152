"""From a checkpoint folder to a plan: the new geometry, and how each tensor grows."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from kernelproof.errors import UsageError
from kernelproof.pad import search
from kernelproof.pad.checkpoint import CONFIG, Checkpoint, read_checkpoint, read_config
from kernelproof.pad.formats import fill_value
from kernelproof.pad.geometry import Geometry, Move, ceil_div, moves
from kernelproof.pad.header import Tensor, byte_size
from kernelproof.pad.inventory import SplitTensor, take_inventory
from kernelproof.pad.model import MAX_SIZE, Model, describe
from kernelproof.pad.rules import ATTENTION, Rule


@dataclass(frozen=True)
class Growth:
    """How one tensor grows along `rule.dim`, in its own stored entries."""

    tensor: Tensor
    rule: Rule
    shape: tuple[int, ...]
    moves: tuple[Move, ...]
    fill: float

    @property
    def added_bytes(self) -> int:
        return byte_size(self.tensor.dtype, self.shape) - self.tensor.nbytes


@dataclass(frozen=True)
class Plan:
    checkpoint: Checkpoint
    model: Model
    splits: list[SplitTensor]
    ranks: int
    after: Geometry

    @property
    def before(self) -> Geometry:
        return self.model.geometry

    @cached_property
    def growths(self) -> dict[str, Growth]:
        """By tensor name. The other tensors stay as they are."""
        return {
            split.tensor.name: _growth(split, self.before, self.after)
            for split in self.splits
            if self.before.size(split.rule.axis) != self.after.size(split.rule.axis)
        }

    @property
    def source_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.checkpoint.tensors.values())

    @property
    def added_bytes(self) -> int:
        return sum(growth.added_bytes for growth in self.growths.values())

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        growth = self.growths.get(tensor.name)
        return growth.shape if growth else tensor.shape


@dataclass(frozen=True)
class Job:
    """A model's plan, with its drafter's where there is one."""

    model: Plan
    drafter: Plan | None = None

    @property
    def plans(self) -> tuple[Plan, ...]:
        return (self.model, self.drafter) if self.drafter else (self.model,)

    @property
    def needs_padding(self) -> bool:
        return any(plan.growths for plan in self.plans)


def make_job(
    folder: Path,
    ranks: int,
    drafter: Path | None = None,
    keep_group_size: bool = False,
    intermediate: int | None = None,
) -> Job:
    if not 1 <= ranks <= search.MAX_RANKS:
        raise UsageError(f"--tp must be from 1 to {search.MAX_RANKS}, not {ranks}")
    if intermediate is not None and intermediate > MAX_SIZE:
        raise UsageError(f"--intermediate must be at most {MAX_SIZE:,}")
    stock = _unpadded(folder, ranks)
    request = _request(stock, keep_group_size, intermediate)
    if drafter is None:
        return Job(replace(stock, after=search.cheapest(request, ranks)))
    draft = _unpadded(drafter, ranks)
    ours, theirs = search.cheapest_pair(request, _request(draft, keep_group_size, None), ranks)
    return Job(replace(stock, after=ours), replace(draft, after=theirs))


def _unpadded(folder: Path, ranks: int) -> Plan:
    config = read_config(folder)
    try:
        model = describe(config)
    except UsageError as error:
        raise UsageError(f"{folder / CONFIG}: {error}") from error
    checkpoint = read_checkpoint(folder, config)
    try:
        splits = take_inventory(model, checkpoint.tensors)
    except UsageError as error:
        raise UsageError(f"{folder}: {error}") from error
    return Plan(checkpoint, model, splits, ranks, model.geometry)


def _request(source: Plan, keep_group_size: bool, intermediate: int | None) -> search.Request:
    queries = (s for s in source.splits if s.rule == ATTENTION[0])
    return search.Request(
        source.model.family,
        source.model.geometry,
        frozenset((split.rule, split.format) for split in source.splits),
        sum(split.tensor.name.endswith(".weight") for split in queries),
        keep_group_size,
        intermediate,
    )


def _growth(split: SplitTensor, before: Geometry, after: Geometry) -> Growth:
    tensor, rule, grain = split.tensor, split.rule, split.grain
    shape = list(tensor.shape)
    shape[rule.dim] = ceil_div(after.size(rule.axis), grain)
    # Only the last run can end inside a block. Zeros fill that block up, under its old scale.
    stored = tuple(
        Move(move.source // grain, move.target // grain, ceil_div(move.length, grain))
        for move in moves(before, after, rule.axis)
    )
    fill = fill_value(tensor.name, tensor.dtype == "U8", rule.dim)
    return Growth(tensor, rule, tuple(shape), stored, fill)
