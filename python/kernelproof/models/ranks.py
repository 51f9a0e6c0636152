"""One rank's share of a model under tensor parallelism, after any padding that it needs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.models import parts, quantised
from kernelproof.models.config import Config
from kernelproof.models.parts import Anatomy, Part
from kernelproof.pad import formats, plan, search
from kernelproof.pad.geometry import COUNTS, Axis, Geometry
from kernelproof.pad.model import Model, describe
from kernelproof.pad.rules import Rule

_QUERY_PARTS = (parts.Attention, parts.Rope, parts.Mrope)
# The fields that ranks divide among them.
_SPLIT: dict[type[Part], tuple[str, ...]] = {
    **dict.fromkeys(_QUERY_PARTS, ("heads", "kv_heads")),
    **dict.fromkeys((parts.OutputGate, parts.Activation, parts.Experts), ("width",)),
    parts.Convolution: ("channels",),
    parts.DecayGates: ("heads",),
    parts.DeltaRule: ("key_heads", "value_heads"),
}


def one_rank(anatomy: Anatomy, config: Config, source: Path, ranks: int) -> Anatomy:
    """KV heads are repeated where they are fewer than the ranks."""
    if ranks > search.MAX_RANKS:
        raise UsageError(f"--tp must be from 1 to {search.MAX_RANKS}, not {ranks}")
    padded, note, no_plan = {part: part for part in anatomy.parts}, "", ""
    try:
        before, after = _planned(config, source, ranks)
    except UsageError as error:
        no_plan = f", and the padder has no plan: {error}"
    else:
        padded = {part: _padded(part, before, after) for part in padded}
        counts = (
            (COUNTS[key][0], was, after.counts()[key]) for key, was in before.counts().items()
        )
        grown = ", ".join(f"{title} {was} to {now}" for title, was, now in counts if was != now)
        note = grown and f", after `kernelproof pad --tp {ranks}` takes {grown}"
    if uneven := dict.fromkeys(said for part in padded.values() for said in _uneven(part, ranks)):
        raise UsageError(f"--tp {ranks} does not divide {' or '.join(uneven)}{no_plan}")

    shares = {part: _share(whole, ranks) for part, whole in padded.items()}
    return replace(
        anatomy,
        name=f"{anatomy.name}-tp{ranks}",
        layers={
            layer: tuple(map(shares.__getitem__, own)) for layer, own in anatomy.layers.items()
        },
        notes=(*anatomy.notes, f"The sizes are those of one of {ranks} ranks{note}."),
    )


def _planned(config: Config, source: Path, ranks: int) -> tuple[Geometry, Geometry]:
    """From the tensors' headers if `source` is a checkpoint, and else from what its config says."""
    model = describe(dict(config.entries))
    if source.is_dir() and any(source.glob("*.safetensors")):
        return model.geometry, plan.make_job(source, ranks).model.after
    weights, block = quantised.Quantisation.in_config(config).weights, (quantised.FP8_BLOCK,) * 2
    dense = formats.scaled_bytes("FP8", block) if weights == quantised.BLOCK_FP8 else None
    dense = dense or _packed_integers(config, model) or formats.PLAIN[0]
    routed = formats.MXFP4_BLOCKS if weights == quantised.MXFP4 else dense
    rules = {rule for layer in model.layers for own in (layer.mixer, *layer.mlps) for rule in own}
    storage = frozenset(
        (rule, routed if rule.is_routed else dense if _is_quantised(rule) else formats.PLAIN[0])
        for rule in rules
        if rule.is_split
    )
    request = search.Request(model.family, model.geometry, storage, head_limit=model.head_limit)
    return model.geometry, search.cheapest(request, ranks)


def _packed_integers(config: Config, model: Model) -> formats.Format | None:
    """No op of ours reads them, but their groups decide the widths of the other parts."""
    if quantised.settings_of(config).get("format") == "int-quantized":  # a byte for each weight
        return None
    return next((it for it in model.formats if {"qweight", "weight_shape"} & it.parts.keys()), None)


def _is_quantised(rule: Rule) -> bool:
    """Matrices are, but not those with a row or two for each head."""
    return len(rule.shape) == 2 and rule.axis not in (Axis.LINEAR_HEADS, Axis.LINEAR_BA)


def _padded(part: Part, before: Geometry, after: Geometry) -> Part:
    keys, values = after.linear_num_key_heads, after.linear_num_value_heads
    match part:
        case parts.Attention() | parts.Rope() | parts.Mrope():
            kv_heads = 1 if after.kv_lora_rank else after.num_key_value_heads
            return replace(part, heads=after.num_attention_heads, kv_heads=kv_heads)
        case parts.OutputGate():
            return replace(part, width=after.num_attention_heads * after.head_dim)
        case parts.Activation() | parts.Experts():
            was, now = _widths(before), _widths(after)
            order = (1, 0) if isinstance(part, parts.Experts) else (0, 2, 3)
            return replace(
                part, width=next((now[i] for i in order if was[i] == part.width), part.width)
            )
        case parts.Convolution():
            channels = 2 * keys * after.linear_key_head_dim + values * after.linear_value_head_dim
            return replace(part, channels=channels)
        case parts.DecayGates():
            return replace(part, heads=values)
        case parts.DeltaRule():
            return replace(part, key_heads=keys, value_heads=values)
    return part


def _widths(geometry: Geometry) -> tuple[int, ...]:
    """Of a dense MLP, a routed expert, and each way to have a shared one."""
    expert, shared = geometry.moe_intermediate_size, geometry.shared_expert_intermediate_size
    return geometry.intermediate_size, expert, shared, expert * geometry.n_shared_experts


def _uneven(part: Part, ranks: int) -> Iterator[str]:
    for name in _SPLIT.get(type(part), ()):
        count = getattr(part, name)
        if count % ranks and (name != "kv_heads" or ranks % count):
            noun = name.replace("kv_", "KV ").replace("_", " ")
            yield f"a width of {count}" if name == "width" else f"{count} {noun}"


def _share(part: Part, ranks: int) -> Part:
    names = _SPLIT.get(type(part), ())
    shares: dict[str, Any] = {name: max(getattr(part, name) // ranks, 1) for name in names}
    return replace(part, **shares)
