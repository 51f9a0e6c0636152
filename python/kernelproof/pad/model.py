"""What config.json says about a model."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from kernelproof.errors import UsageError
from kernelproof.pad import rules
from kernelproof.pad.families import Family, family_of
from kernelproof.pad.formats import Format
from kernelproof.pad.geometry import WIDTHS, Axis, Geometry
from kernelproof.pad.quantisation import allowed_formats
from kernelproof.pad.rules import Block

FULL_ATTENTION, LINEAR_ATTENTION = "full_attention", "linear_attention"
MAX_HEADS = MAX_LAYERS = 1024
MAX_EXPERTS = 4096
MAX_SIZE = 2**31
_EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


class HeadLimit(Enum):
    """Which query head counts the config's loader takes, in any form that the model can have."""

    NONE = auto()
    DIVIDE_HIDDEN = auto()
    UNCHANGED = auto()


class Layer(NamedTuple):
    """Its modules, with the config's values in their rules."""

    kind: str
    mixer: Block  # the attention and the norms
    mlps: tuple[Block, ...]  # the tensors show which of these it has


@dataclass(frozen=True)
class Model:
    family: Family
    geometry: Geometry
    layers: tuple[Layer, ...]
    mtp_layer: Layer | None  # what one is like, if the family may have them
    experts: int
    formats: tuple[Format, ...]
    head_limit: HeadLimit
    has_biases: bool

    @property
    def layer_types(self) -> tuple[str, ...]:
        return tuple(layer.kind for layer in self.layers)


def text_config(config: dict[str, Any]) -> dict[str, Any]:
    nested = config.get("text_config")
    return nested if isinstance(nested, dict) else config


class _Settings:
    """Checked values of the language model's config, or the family's defaults."""

    def __init__(self, text: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self.text, self._defaults = text, defaults

    def count(
        self, key: str, default: int | None = None, limit: int = MAX_SIZE, least: int = 1
    ) -> int:
        value = self._value(key, default)
        if value is None:
            raise UsageError(f"{key} is missing")
        if type(value) is not int or not least <= value <= limit:
            raise UsageError(
                f"{key} must be a whole number from {least} to {limit:,}, not {reprlib.repr(value)}"
            )
        return value

    def flag(self, key: str) -> bool:
        value = self._value(key, False)
        if value not in (True, False):
            raise UsageError(f"{key} must be true or false, not {reprlib.repr(value)}")
        return bool(value)

    def is_set(self, key: str) -> bool:
        """Here a null means no, whatever the default."""
        return bool(self.text.get(key, self._defaults.get(key)))

    def _value(self, key: str, default: object) -> Any:
        return self._defaults.get(key, default) if self.text.get(key) is None else self.text[key]


def describe(config: dict[str, Any]) -> Model:
    family, text = family_of(config), text_config(config)
    settings = _Settings(text, family.defaults)
    kinds = _layer_types(family, settings)
    shapes = list(zip(kinds, _have_experts(family, settings, len(kinds)), strict=True))
    mtp = (FULL_ATTENTION, bool(family.experts))
    distinct = {*shapes, mtp} if family.mtp_prefix is not None else set(shapes)

    geometry, experts = _attention(family, settings), _experts(family, settings)
    sizes = {
        rules.HIDDEN: geometry.hidden_size,
        rules.LATENT: geometry.kv_lora_rank + geometry.qk_rope_head_dim,
        rules.EXPERTS: experts,
        "head_dim": geometry.head_dim,
    }
    layers = {shape: _layer(family, settings, sizes, *shape) for shape in distinct}
    used = {rule for layer in layers.values() for b in (layer.mixer, *layer.mlps) for rule in b}
    return Model(
        family=family,
        geometry=_with_widths(geometry, settings, {rule.axis for rule in used if rule.is_split}),
        layers=tuple(layers[shape] for shape in shapes),
        mtp_layer=layers[mtp] if family.mtp_prefix is not None else None,
        experts=experts,
        formats=allowed_formats(
            config.get("quantization_config") or text.get("quantization_config")
        ),
        head_limit=_head_limit(family, settings),
        has_biases=any(rule.bias for rule in used),
    )


def _layer(
    family: Family, settings: _Settings, sizes: Mapping[str, int], kind: str, has_experts: bool
) -> Layer:
    def resolved(block: Block) -> Block:
        return tuple(
            replace(
                rule,
                shape=tuple(
                    sizes.get(size) or settings.count(size) if isinstance(size, str) else size
                    for size in rule.shape
                ),
                bias=settings.flag(rule.bias) if isinstance(rule.bias, str) else rule.bias,
            )
            for rule in block
            if (not rule.when or settings.is_set(rule.when))
            and not (rule.unless and settings.is_set(rule.unless))
        )

    attention = family.attention if kind == FULL_ATTENTION else family.linear_attention
    mlps = family.experts if has_experts else (family.mlp,)
    return Layer(kind, resolved((*family.norms, *attention)), tuple(map(resolved, mlps)))


def _attention(family: Family, settings: _Settings) -> Geometry:
    hidden = settings.count("hidden_size")
    heads, kv_heads = _grouped_heads(settings, "num_attention_heads", "num_key_value_heads")
    more: dict[str, Any] = {"vocab_size": settings.count("vocab_size")}
    if family.attention == rules.LATENT_ATTENTION:
        if heads != kv_heads:
            raise UsageError(f"latent attention needs {heads} KV heads, as many as query heads")
        keys = ("qk_nope_head_dim", "qk_rope_head_dim", "kv_lora_rank")
        more |= {key: settings.count(key) for key in keys}
        return Geometry(hidden, settings.count("v_head_dim"), heads, kv_heads, **more)
    if family.linear_attention:
        counts = ("linear_num_value_heads", "linear_num_key_heads")
        more |= zip(counts, _grouped_heads(settings, *counts), strict=True)
        more |= {k: settings.count(k) for k in ("linear_key_head_dim", "linear_value_head_dim")}
        more["attn_output_gate"] = settings.flag("attn_output_gate")
    return Geometry(hidden, settings.count("head_dim", hidden // heads), heads, kv_heads, **more)


def _with_widths(geometry: Geometry, settings: _Settings, used: set[Axis]) -> Geometry:
    keys = [key for key, axes in WIDTHS.items() if used.intersection(axes)]
    keys += ["n_shared_experts"] if Axis.SHARED_EXPERTS in used else []
    widths: dict[str, Any] = {key: settings.count(key) for key in keys}
    return replace(geometry, **widths)


def _grouped_heads(settings: _Settings, heads_key: str, groups_key: str) -> tuple[int, int]:
    heads = settings.count(heads_key, limit=MAX_HEADS)
    groups = settings.count(groups_key, heads)
    if heads % groups:
        raise UsageError(f"{heads_key} ({heads}) is not a multiple of {groups_key} ({groups})")
    return heads, groups


def _experts(family: Family, settings: _Settings) -> int:
    if not family.experts:
        return 0
    given = (key for key in _EXPERT_COUNTS if settings.text.get(key) is not None)
    return settings.count(next(given, " or ".join(_EXPERT_COUNTS)), limit=MAX_EXPERTS)


def _have_experts(family: Family, settings: _Settings, layers: int) -> list[bool]:
    if not family.experts:
        return [False] * layers
    first = settings.count("first_k_dense_replace", 0, least=0)
    step, every = settings.count("decoder_sparse_step", 1), settings.count("moe_layer_freq", 1)
    dense = settings.text.get("mlp_only_layers") or []
    if not isinstance(dense, list):
        raise UsageError(f"mlp_only_layers must be a list of layers, not {reprlib.repr(dense)}")
    return [
        i >= first and i not in dense and (i + 1) % step == i % every == 0 for i in range(layers)
    ]


def _layer_types(family: Family, settings: _Settings) -> tuple[str, ...]:
    layers = settings.count("num_hidden_layers", limit=MAX_LAYERS)
    if not family.linear_attention:
        return (FULL_ATTENTION,) * layers  # a sliding window changes no shape
    types = settings.text.get("layer_types")
    if types is None:
        interval = settings.count("full_attention_interval", 4)
        types = [LINEAR_ATTENTION if (i + 1) % interval else FULL_ATTENTION for i in range(layers)]
    if not isinstance(types, list) or len(types) != layers:
        raise UsageError(f"layer_types must list {layers} layers, as num_hidden_layers says")
    for kind in types:
        if kind not in (FULL_ATTENTION, LINEAR_ATTENTION):
            raise UsageError(f"unknown layer type {kind!r}")
    return tuple(types)


def _head_limit(family: Family, settings: _Settings) -> HeadLimit:
    rotary = (settings.text.get(key) for key in ("rope_scaling", "rope_parameters"))
    if any(isinstance(table, dict) and family.fixed_heads_with in table for table in rotary):
        return HeadLimit.UNCHANGED
    return HeadLimit.DIVIDE_HIDDEN if family.heads_divide_hidden else HeadLimit.NONE
