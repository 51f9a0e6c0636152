"""Account for every tensor: hold it to the config, and find the rule that pads it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kernelproof.errors import UsageError
from kernelproof.pad import rules
from kernelproof.pad.formats import DISAGREES, FLOATS, SCALES, WHOLE, Format, format_of, is_scalar
from kernelproof.pad.header import Tensor
from kernelproof.pad.model import FULL_ATTENTION, Model
from kernelproof.pad.rules import ROWS, Rule

_PREFIXES = ("model.", "model.language_model.", "language_model.model.", "language_model.", "")
_ROTARY_TABLE = re.compile(r"(.*\.)?rotary_emb\.inv_freq")
_ACTIVATION_SCALE = re.compile(r".*\.(input|output|q|k|v|kv|prob|prob_output)_scale")
MTP_LAYER = re.compile(r"mtp\.layers\.\d+\.")


@dataclass(frozen=True)
class SplitTensor:
    """A tensor that engines split over the ranks."""

    tensor: Tensor
    rule: Rule
    format: Format
    grain: int  # entries of the rule's axis for each stored one


class _Module(NamedTuple):
    shape: tuple[int, ...]
    rule: Rule | None = None
    bias: bool = False
    required: bool = True


def take_inventory(model: Model, tensors: Mapping[str, Tensor]) -> list[SplitTensor]:
    modules = dict(_modules(model, tensors))
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    strays = []
    for name, tensor in tensors.items():
        owner, _, part = name.rpartition(".")
        if name in modules and modules[name].rule in rules.DECAY:
            parts[name]["weight"] = tensor
        elif owner in modules and (
            part in ("weight", *SCALES) or (part == "bias" and modules[owner].bias)
        ):
            parts[owner][part] = tensor
        elif not _is_unsplit(model, tensor):
            strays.append(tensor)
    if strays:
        others = f" or {len(strays) - 1} more" if len(strays) > 1 else ""
        raise UsageError(
            f"no rule accounts for tensor {strays[0]}{others} in the model that config.json "
            f"describes ({model.family.name}, {len(model.layer_types)} layers)"
        )
    return [
        split
        for name, module in modules.items()
        if module.required or name in parts
        for split in _check_module(model, name, module, parts[name])
    ]


def _is_unsplit(model: Model, tensor: Tensor) -> bool:
    return bool(
        (model.family.unsplit and re.match(model.family.unsplit, tensor.name))
        or _ROTARY_TABLE.fullmatch(tensor.name)
        or (_ACTIVATION_SCALE.fullmatch(tensor.name) and is_scalar(tensor))
    )


def _check_module(
    model: Model, name: str, module: _Module, parts: Mapping[str, Tensor]
) -> Iterator[SplitTensor]:
    for part in ("weight", "bias") if module.bias else ("weight",):
        if part not in parts:
            missing = name if module.rule in rules.DECAY else f"{name}.{part}"
            raise UsageError(f"{DISAGREES}: it calls for {missing!r}, which is missing")
    stored = format_of(parts, module.shape, model.fp8_block)
    if (bias := parts.get("bias")) and (bias.dtype not in FLOATS or bias.shape != module.shape[:1]):
        raise UsageError(f"{DISAGREES}: it implies {module.shape[0]} floats for {bias}")

    if rule := module.rule:
        grains = {"weight": stored.weight, "bias": (1, WHOLE)}
        if stored.scale:
            grains |= dict.fromkeys(SCALES, stored.scale)
        for part, tensor in parts.items():
            if (grain := grains[part][rule.dim]) != WHOLE:
                yield SplitTensor(tensor, rule, stored, grain)


def _modules(model: Model, tensors: Mapping[str, Tensor]) -> Iterator[tuple[str, _Module]]:
    hidden = model.geometry.hidden_size
    prefix = next(
        (p for p in _PREFIXES if any(name.startswith(f"{p}layers.") for name in tensors)), "model."
    )
    table = (model.vocab_size, hidden)
    yield f"{prefix}embed_tokens", _Module(table, required=model.family.has_vocabulary)
    yield f"{prefix}norm", _Module((hidden,))
    yield "lm_head", _Module(table, required=False)  # absent when it is tied to the embedding

    layers = {f"{prefix}layers.{i}.": kind for i, kind in enumerate(model.layer_types)}
    if model.family.hybrid:
        # The tensors say how many MTP layers there are: transformers drops them, and not the count.
        layers |= {m[0]: FULL_ATTENTION for name in tensors if (m := MTP_LAYER.match(name))}
    by_kind = {kind: _layer(model, kind) for kind in set(layers.values())}
    for layer, kind in layers.items():
        for name, module in by_kind[kind].items():
            yield layer + name, module


def _layer(model: Model, kind: str) -> dict[str, _Module]:
    geometry, hidden = model.geometry, model.geometry.hidden_size
    modules = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], _Module((hidden,)))
    mixer = rules.ATTENTION if kind == FULL_ATTENTION else rules.LINEAR_PROJECTIONS
    for rule in (*mixer, *rules.MLP):
        size = geometry.size(rule.axis)
        shape = (size, hidden) if rule.dim == ROWS else (hidden, size)
        modules[rule.module] = _Module(shape, rule, bias=rule.label in model.biases)

    if kind != FULL_ATTENTION:
        conv = rules.CONVOLUTION
        modules[conv.module] = _Module((geometry.size(conv.axis), 1, model.conv_kernel), conv)
        modules |= {r.module: _Module((geometry.size(r.axis),), r) for r in rules.DECAY}
        modules["linear_attn.norm"] = _Module((geometry.linear_value_head_dim,))
    elif model.family.qk_norm:
        modules["self_attn.q_norm"] = modules["self_attn.k_norm"] = _Module((geometry.head_dim,))
    return modules
