"""Account for every tensor: hold it to the config, and find the rule that pads it."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kernelproof.errors import UsageError
from kernelproof.pad import rules
from kernelproof.pad.formats import WHOLE, Content, Format, Part
from kernelproof.pad.geometry import Axis
from kernelproof.pad.header import Tensor
from kernelproof.pad.model import FULL_ATTENTION, Layer, Model
from kernelproof.pad.quantisation import DISAGREES, format_of
from kernelproof.pad.rules import EACH_EXPERT, HIDDEN, Block, Rule

_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "language_model.", "")
_HEADS = ("lm_head", "language_model.lm_head")
_MTP_TABLES = ("embed_tokens", "shared_head.head")
_ROTARY_TABLE = re.compile(r"(.*\.)?rotary_emb\.inv_freq")
_ACTIVATION_SCALE = re.compile(
    r".*\.((input|input_global|activation|output|q|k|v|kv|prob|prob_output)_scale|input_zero_point)"
)
_EXPERTS_ACTIVATION_SCALE = re.compile(r".*\.experts\.\w+_(input|activation)_scale")
# How the tensors of a bare parameter end, and the parts that they are.
_BARE_ENDINGS = {
    "": "weight",
    **{f"_{name}": name for name in ("bias", "blocks", "scales", "weight_scale", "weight_scale_2")},
    **{f"_{name}": f"weight_{name}" for name in ("scale", "scale_inv")},
}


@dataclass(frozen=True, eq=False)
class Split:
    """The tensors, of any layer or expert, that engines split over the ranks in the same way."""

    rule: Rule
    format: Format
    ending: str  # of their names, after the module's
    part: Part
    dim: int  # the stored axis that runs over the rule's
    matrix: tuple[int, ...]  # the shape of the weight that they are part of
    tensors: list[Tensor] = field(default_factory=list)

    @property
    def grain(self) -> int:
        """Entries of the rule's axis for each stored one."""
        return self.part.grain[self.rule.dim]


@dataclass(frozen=True)
class Inventory:
    splits: list[Split]
    attention_layers: int  # that have a KV cache, MTP layers included
    has_mtp: bool
    has_head: bool


def take_inventory(model: Model, tensors: Mapping[str, Tensor]) -> Inventory:
    prefix = next(
        (p for p in _PREFIXES if any(name.startswith(f"{p}layers.") for name in tensors)), "model."
    )
    stock = _Stock(model, tensors)
    stock.take(prefix, rules.table("embed_tokens"), required=model.family.has_vocabulary)
    stock.take(prefix, Rule("norm", (HIDDEN,)))
    # There is no head when it is tied to the embedding.
    heads = [stock.take("", rules.table(name), required=False) for name in _HEADS]

    layers = {f"{prefix}layers.{i}.": layer for i, layer in enumerate(model.layers)}
    mtp = dict(_mtp_layers(model, prefix, tensors))
    for name, layer in (layers | mtp).items():
        for rule in (*layer.mixer, *stock.layout(name, layer.mlps)):
            stock.take(name, rule)
    for name in mtp:
        for module in _MTP_TABLES:
            stock.take(name, rules.table(module), required=False)

    if strays := [tensor for tensor in stock.left.values() if not _is_unsplit(model, tensor)]:
        others = f" or {len(strays) - 1} more" if len(strays) > 1 else ""
        raise UsageError(
            f"no rule accounts for tensor {strays[0]}{others} in the model that config.json "
            f"describes ({model.family.name}, {len(model.layers)} layers)"
        )
    cached = model.layer_types.count(FULL_ATTENTION) + len(mtp)
    return Inventory(stock.splits(), cached, bool(mtp), any(heads))


def _mtp_layers(
    model: Model, prefix: str, tensors: Mapping[str, Tensor]
) -> Iterator[tuple[str, Layer]]:
    """The tensors say how many there are: transformers drops them, and not their count."""
    if model.mtp_layer:
        own = model.family.mtp_prefix
        number = 0 if own else len(model.layers)
        while f"{(name := f'{own or prefix}layers.{number}.')}input_layernorm.weight" in tensors:
            yield name, model.mtp_layer
            number += 1


def _is_unsplit(model: Model, tensor: Tensor) -> bool:
    name, family, entries = tensor.name, model.family, math.prod(tensor.shape)
    return bool(
        (entries == 1 and _ACTIVATION_SCALE.fullmatch(name))
        or any(re.match(pattern, name) for pattern in (family.unsplit, family.tower) if pattern)
        or _ROTARY_TABLE.fullmatch(name)
        or (entries in (1, model.experts) and _EXPERTS_ACTIVATION_SCALE.fullmatch(name))
    )


class _Stock:
    """Hands out the tensors, module by module. Modules that look alike are checked once."""

    def __init__(self, model: Model, tensors: Mapping[str, Tensor]) -> None:
        self.left, self._model = dict(tensors), model
        names = dict.fromkeys(name for stored in model.formats for name in stored.parts)
        self._endings = {f".{name}": name for name in (*names, "bias")}
        self._weights = {next(iter(stored.parts)) for stored in model.formats}
        self._checked: dict[tuple[object, ...], list[Split]] = {}

    def splits(self) -> list[Split]:
        return [split for splits in self._checked.values() for split in splits]

    def layout(self, layer: str, layouts: tuple[Block, ...]) -> Block:
        """The one whose first module the layer has."""
        for block in layouts:
            module = layer + block[0].module.replace(EACH_EXPERT, "0")
            if any(module + ending in self.left for ending in self._endings_of(block[0])):
                return block
        return layouts[0]

    def take(self, layer: str, rule: Rule, required: bool = True) -> bool:
        """Whether the module is there."""
        endings, left = self._endings_of(rule), self.left
        for expert in range(self._model.experts if EACH_EXPERT in rule.module else 1):
            module = layer + rule.module.replace(EACH_EXPERT, str(expert))
            found = {end: tensor for end in endings if (tensor := left.pop(module + end, None))}
            if not found and not required:
                return False
            looks = (rule.module, *((end, t.dtype, t.shape) for end, t in found.items()))
            if looks not in self._checked:
                self._checked[looks] = list(self._check(module, rule, found))
            for split in self._checked[looks]:
                split.tensors.append(found[split.ending])
        return True

    def _endings_of(self, rule: Rule) -> Mapping[str, str]:
        return _BARE_ENDINGS if rule.bare else self._endings

    def _check(self, module: str, rule: Rule, found: Mapping[str, Tensor]) -> Iterator[Split]:
        model, endings = self._model, self._endings_of(rule)
        weight, bias = ("", "_bias") if rule.bare else (".weight", ".bias")
        has_weights = any(endings[ending] in self._weights for ending in found)
        if not has_weights or (rule.bias and bias not in found):
            missing = bias if has_weights else weight
            hint = next((t for name, t in self.left.items() if name.startswith(f"{module}.")), None)
            raise UsageError(
                f"{DISAGREES}: it calls for {module + missing!r}, which is missing"
                + (
                    f". Does it declare the quantisation of {hint}?"
                    if hint and not has_weights
                    else ""
                )
            )
        if bias in found and not rule.bias and ".qweight" not in found:
            raise UsageError(f"no rule accounts for tensor {found[bias]}: config.json has no bias")

        geometry = model.geometry
        matrix = tuple(
            geometry.size(n)
            if isinstance(n, Axis)
            else geometry.hidden_size
            if n == HIDDEN
            else int(n)
            for n in rule.shape
        )
        stack = (model.experts,) if rule.stacked else ()
        named = {endings[ending]: tensor for ending, tensor in found.items()}
        if len(named) < len(found):
            raise UsageError(f"{module!r} has its scales twice, under two names")
        stored, parts = format_of(named, rule, matrix, stack, model.formats)
        for ending in found if rule.is_split else ():
            part, layout = parts[endings[ending]]
            if part.content is Content.SHAPE:
                yield Split(rule, stored, ending, part, 0, matrix)
            elif part.grain[rule.dim] != WHOLE:
                dim = len(stack) + layout.index(rule.dim)
                yield Split(rule, stored, ending, part, dim, matrix)
