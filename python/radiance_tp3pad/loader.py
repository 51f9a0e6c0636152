"""The two hooks that an engine's loader calls: one for the config, one for the weights."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from kernelproof.pad import rules
from kernelproof.pad.families import MARKER, QWEN3_5
from kernelproof.pad.model import FULL_ATTENTION, LINEAR_ATTENTION
from radiance_tp3pad.preset import PROJECTIONS, STOCK, enabled, geometries
from radiance_tp3pad.tensors import ShapePlan, pad_tensor, plan_shape

_MTP_LAYER = re.compile(r"mtp\.layers\.\d+\.")


def maybe_pad_config(hf_config: Any, hf_text_config: Any) -> str | None:
    """Widen the preset's configs in place. Calling it again changes nothing."""
    text = hf_config if hf_text_config is None else hf_text_config
    spec = spec_of(hf_config, text) if enabled() else None
    if spec is not None:
        widen(spec, text)
    return spec


def pad_weights(weights: Iterable[tuple[str, Any]], model_config: Any) -> Iterator[tuple[str, Any]]:
    """Pad (name, tensor) pairs as they pass. Those of other models pass unchanged."""
    text = getattr(model_config, "hf_text_config", None) or model_config.hf_config
    spec = maybe_pad_config(model_config.hf_config, text)
    if spec is None:
        yield from weights
        return
    tally = Tally(spec, text)
    for name, tensor in weights:
        plan = tally.plan(name, tensor.shape)
        yield name, pad_tensor(name, tensor, plan) if plan else tensor
    tally.check()


def spec_of(hf_config: Any, text: Any) -> str | None:
    if hasattr(hf_config, MARKER):  # `kernelproof pad` has padded these weights already
        return None
    if any("DFlash2" in name for name in getattr(hf_config, "architectures", None) or ()):
        return "drafter"
    types = (getattr(config, "model_type", None) for config in (hf_config, text))
    return "target" if any(name in QWEN3_5.model_types for name in types) else None


def widen(spec: str, text: Any) -> None:
    padded = geometries(spec)[1].counts()
    if all(getattr(text, key, None) == padded[key] for key in padded if key != "intermediate_size"):
        return
    differences = [
        f"{key} is {getattr(text, key)}, not {size}"
        for key, size in STOCK[spec].items()
        if getattr(text, key, None) not in (None, size)
    ]
    if differences:
        raise RuntimeError(
            f"this is not the {spec} that RADIANCE_TP_PAD pads: {'; '.join(differences)}. "
            "Write a checkpoint with `kernelproof pad` instead"
        )
    for key, size in {**padded, "head_dim": STOCK[spec]["head_dim"]}.items():
        setattr(text, key, size)


class Tally:
    """Plans tensors and counts them, so that one whose name has drifted does not go unnoticed."""

    def __init__(self, spec: str, widened: Any) -> None:
        self._spec, self._config = spec, widened
        self._padded: Counter[str] = Counter()
        self._mtp_layers: set[str] = set()

    def plan(self, name: str, shape: Sequence[int]) -> ShapePlan | None:
        if layer := _MTP_LAYER.match(name):
            self._mtp_layers.add(layer[0])
        if plan := plan_shape(name, shape, self._spec, self._config.intermediate_size):
            self._padded[plan.label] += 1
        return plan

    def check(self) -> None:
        expected = Counter(_expected_counts(self._spec, self._config, len(self._mtp_layers)))
        wrong = [
            f"{label} {self._padded[label]}, not {expected[label]}"
            for label in sorted({*expected, *self._padded})
            if self._padded[label] != expected[label]
        ]
        if wrong:
            raise RuntimeError(
                f"the {self._spec}'s tensors are not those that the preset expects. "
                f"Tensors padded: {'; '.join(wrong)}"
            )


def _expected_counts(spec: str, cfg: Any, mtp_layers: int) -> dict[str, int]:
    """How many tensors each rule pads, given the widened config: a weight and its scale."""
    if spec == "drafter":
        return {rule.label: 2 * cfg.num_hidden_layers for rule in PROJECTIONS[spec]}

    types = list(cfg.layer_types)
    full, linear = types.count(FULL_ATTENTION), types.count(LINEAR_ATTENTION)
    layers = dict.fromkeys(rules.ATTENTION, full)
    if cfg.intermediate_size != STOCK[spec]["intermediate_size"]:
        layers |= dict.fromkeys(rules.MLP, full + linear)
    # MTP layers have a scale for each row, which new columns leave alone.
    counts = {
        rule.label: 2 * count + mtp_layers * (2 if rule.dim == rules.ROWS else 1)
        for rule, count in layers.items()
    }
    counts |= {rule.label: 2 * linear for rule in rules.LINEAR_PROJECTIONS}
    return counts | {rule.label: linear for rule in (rules.CONVOLUTION, *rules.DECAY)}
