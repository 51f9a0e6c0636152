"""From a checkpoint to a plan: the new geometry, and how each tensor grows."""

import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad import forms, hub, search, tokenizer
from kernelproof.pad.checkpoint import CONFIG, Checkpoint, read_checkpoint, read_config
from kernelproof.pad.families import LLAMA_AS_SEED_OSS, MISTRAL, Family
from kernelproof.pad.formats import PLAIN, Content
from kernelproof.pad.geometry import Axis, Geometry, Move, ceil_div, moves, round_up
from kernelproof.pad.header import Tensor, byte_size
from kernelproof.pad.inventory import Inventory, Split, take_inventory
from kernelproof.pad.model import MAX_SIZE, Model, describe, text_config

VOCAB_MULTIPLE = 64  # vLLM and SGLang round a vocabulary up to this before they split it


@dataclass(frozen=True, eq=False)
class Growth:
    """How the tensors of a split grow along its `dim`, in their own stored entries."""

    split: Split
    shape: tuple[int, ...]
    moves: tuple[Move, ...]
    fill: float
    matrix: tuple[int, ...]  # the new shape of the weight that they are part of

    @cached_property
    def added_bytes(self) -> int:
        """To each of them."""
        tensor = self.split.tensors[0]
        return byte_size(tensor.dtype, self.shape) - tensor.nbytes


@dataclass(frozen=True)
class Source:
    """A checkpoint whose every tensor is accounted for."""

    checkpoint: Checkpoint
    model: Model
    inventory: Inventory

    @cached_property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.checkpoint.tensors.values())

    @cached_property
    def stand_in(self) -> Family:
        """For a Llama. More programs know Mistral, but it has no biases, and its own tokenizer."""
        is_same = not self.model.has_biases and tokenizer.is_same_as_mistral(self.checkpoint)
        return MISTRAL if is_same else LLAMA_AS_SEED_OSS


@dataclass(frozen=True)
class Options:
    keep_group_size: bool = False
    intermediate: int | None = None
    pad_vocab: bool = False
    text_only: bool = False


@dataclass(frozen=True)
class Plan:
    source: Source
    ranks: int
    after: Geometry
    text_only: bool = False

    @property
    def checkpoint(self) -> Checkpoint:
        return self.source.checkpoint

    @property
    def model(self) -> Model:
        return self.source.model

    @property
    def before(self) -> Geometry:
        return self.model.geometry

    @cached_property
    def growths(self) -> list[Growth]:
        """The other tensors stay as they are."""
        return [
            _growth(split, self.before, self.after)
            for split in self.source.inventory.splits
            if self.before.size(split.rule.axis) != self.after.size(split.rule.axis)
        ]

    @cached_property
    def growth_by_name(self) -> dict[str, Growth]:
        return {tensor.name: growth for growth in self.growths for tensor in growth.split.tensors}

    @property
    def stand_in(self) -> Family | None:
        """What the padded model is declared as, if not as itself."""
        return self.source.stand_in if forms.needs_stand_in(self.model, self.after) else None

    @cached_property
    def config(self) -> dict[str, Any]:
        return forms.padded_config(
            self.checkpoint.config,
            self.model,
            self.after,
            self.ranks,
            self.text_only,
            self.stand_in,
        )

    @property
    def added_bytes(self) -> int:
        return sum(growth.added_bytes * len(growth.split.tensors) for growth in self.growths)

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        growth = self.growth_by_name.get(tensor.name)
        return growth.shape if growth else tensor.shape

    def name_of(self, tensor: Tensor) -> str | None:
        """None if it is left out."""
        if not (self.text_only and self.model.family.tower):
            return tensor.name
        is_tower = re.match(self.model.family.tower, tensor.name)
        return None if is_tower else forms.text_only_name(tensor.name)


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
        return any(plan.growths or plan.text_only for plan in self.plans)


def make_job(
    folder: Path, ranks: int, drafter: Path | None = None, options: Options | None = None
) -> Job:
    options = options or Options()
    if not 1 <= ranks <= search.MAX_RANKS:
        raise UsageError(f"--tp must be from 1 to {search.MAX_RANKS}, not {ranks}")
    if options.intermediate is not None and options.intermediate > MAX_SIZE:
        raise UsageError(f"--intermediate must be at most {MAX_SIZE:,}")
    return plan_job(*read_sources(folder, drafter, options), ranks, options)


def read_sources(
    folder: Path, drafter: Path | None, options: Options
) -> tuple[Source, Source | None]:
    """The model and its drafter, once the options are shown to suit them."""
    if options.pad_vocab and drafter:
        raise UsageError("--pad-vocab does not go with --drafter, whose tokens must be the model's")
    source = _read_source(folder)
    config, family = source.checkpoint.config, source.model.family
    if options.text_only and not (family.tower and text_config(config) is not config):
        raise UsageError(f"--text-only is for Gemma-3 with a vision tower, which {folder} is not")
    if options.pad_vocab:
        if not family.has_vocabulary:
            raise UsageError("--pad-vocab is not for a drafter, whose tokens must be the model's")
        for split in source.inventory.splits:
            if split.rule.axis is Axis.VOCABULARY and split.format not in PLAIN:
                raise UsageError(
                    f"--pad-vocab needs a table of floats, and {split.rule.module} is in "
                    f"{split.format.name}"
                )
    return source, _read_source(drafter) if drafter else None


def plan_job(source: Source, drafter: Source | None, ranks: int, options: Options) -> Job:
    request, draft = _request(source, options), None
    if drafter is None:
        after = search.cheapest(request, ranks)
    else:
        theirs = _request(drafter, Options(options.keep_group_size))
        after, drafters = search.cheapest_pair(request, theirs, ranks)
        draft = Plan(drafter, ranks, drafters)
    if options.pad_vocab and round_up(after.vocab_size, VOCAB_MULTIPLE) % ranks:
        tokens = round_up(after.vocab_size, math.lcm(VOCAB_MULTIPLE, ranks))
        after = replace(after, vocab_size=tokens)
    return Job(Plan(source, ranks, after, options.text_only), draft)


def _read_source(place: Path) -> Source:
    is_remote = hub.is_name(place)
    config = hub.read_config(place) if is_remote else read_config(place)
    try:
        model = describe(config)
    except UsageError as error:
        raise UsageError(f"{place / CONFIG}: {error}") from error
    checkpoint = (hub.read_checkpoint if is_remote else read_checkpoint)(place, config)
    try:
        return Source(checkpoint, model, take_inventory(model, checkpoint.tensors))
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from error


def _request(source: Source, options: Options) -> search.Request:
    model, inventory = source.model, source.inventory
    return search.Request(
        model.family,
        model.geometry,
        frozenset((split.rule, split.format) for split in inventory.splits),
        inventory.attention_layers,
        model.head_limit,
        options.keep_group_size,
        options.intermediate,
    )


def _growth(split: Split, before: Geometry, after: Geometry) -> Growth:
    rule, grain = split.rule, split.grain
    matrix, shape = list(split.matrix), list(split.tensors[0].shape)
    matrix[rule.dim] = after.size(rule.axis)
    if split.part.content is not Content.SHAPE:
        shape[split.dim] = ceil_div(matrix[rule.dim], grain)
    # Only the last run can end inside a block. Zeros fill that block up, under its old scale.
    stored = tuple(
        Move(move.source // grain, move.target // grain, ceil_div(move.length, grain))
        for move in moves(before, after, rule.axis)
    )
    return Growth(split, tuple(shape), stored, split.part.fill_along(rule.dim), tuple(matrix))
