"""Reads a model's sizes from its Hugging Face config."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.numerics.formats import BF16, BY_LIBRARY_NAME, FLOATS
from kernelproof.pad.files import read_json
from kernelproof.specs.models import Model, Routing

_NESTED = ("text_config", "llm_config", "language_config")  # where a multimodal model has its LLM
_MOST_WIDTH, _MOST_HEADS, _MOST_EXPERTS = 1 << 18, 1024, 1024
_NEIGHBOUR_PAIRS = ("glm", "glm4", "chatglm", "cohere", "cohere2", "gptj", "llama4_text")
_ALWAYS_WINDOWED = ("mistral", "mixtral", "phi3", "starcoder2")
_SIGMOID_ROUTERS = ("deepseek_v3", "glm4_moe", "llama4_text")  # whose configs may not say so


class _Config:
    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, read_json(path)
        for key in _NESTED:
            if isinstance(self.entries.get(key), dict):
                self.entries = {**self.entries, **self.entries[key]}
        if isinstance(rope := self.entries.get("rope_parameters"), dict):
            self.entries = {**rope, **self.entries}

    def first(self, *keys: str) -> tuple[str, Any]:
        """Families name one thing in several ways."""
        found = ((key, self.entries[key]) for key in keys if self.entries.get(key) is not None)
        return next(found, (keys[0], None))

    def size(self, *keys: str, default: int | None = None, most: int = _MOST_WIDTH) -> int:
        key, value = self.first(*keys)
        if isinstance(value, list) and value:  # one for each layer
            value = value[0]
        if default is not None and value in (None, 0):
            return default
        if value is None:
            raise UsageError(f"{self.path} has no {key}, so it is not the config of a transformer")
        if type(value) is not int or not 1 <= value <= most:
            raise self.wrong(key, f"a whole number from 1 to {most}")
        return value

    def fraction(self, *keys: str, default: float) -> float:
        key, value = self.first(*keys)
        if value is not None and (type(value) not in (int, float) or not 0 <= value <= 1):
            raise self.wrong(key, "a number from 0 to 1")
        return float(default if value is None else value)

    def positive(self, key: str, within: dict[str, Any] | None = None) -> float | None:
        value = (self.entries if within is None else within).get(key)
        if value and (type(value) not in (int, float) or not 0 < value < 1e9):
            raise UsageError(f"{self.path}: {key} is {value!r:.60}, expected a number above 0")
        return float(value) if value else None

    def wrong(self, key: str, expected: str) -> UsageError:
        return UsageError(f"{self.path}: {key} is {self.entries[key]!r:.60}, expected {expected}")


def read_model(path: Path) -> Model:
    """`path` is a config, or the folder that holds config.json."""
    config = _Config(path / "config.json" if path.is_dir() else path)
    family = re.sub(r"[^\w.-]", "_", str(config.entries.get("model_type") or "model"))[:40]
    hidden = config.size("hidden_size", "n_embd", "d_model")
    heads = config.size("num_attention_heads", "n_head", "n_heads", most=_MOST_HEADS)
    key_names = ("num_key_value_heads", "multi_query_group_num", "num_kv_heads")
    kv_heads = config.size(*key_names, default=heads, most=_MOST_HEADS)
    if heads % kv_heads:
        raise UsageError(f"{config.path}: {heads} heads do not divide among {kv_heads} KV heads")
    head_size = config.size("head_dim", "kv_channels", default=max(hidden // heads, 2), most=4096)

    dense = config.size("intermediate_size", "ffn_hidden_size", "n_inner", default=4 * hidden)
    expert = config.size("moe_intermediate_size", default=dense)
    shared = config.size("shared_expert_intermediate_size", default=expert)
    share = config.fraction("partial_rotary_factor", "rotary_pct", default=1)
    turned = min(config.size("rotary_dim", default=int(head_size * share)), head_size) // 2 * 2
    dtype = BY_LIBRARY_NAME.get(str(config.first("dtype", "torch_dtype")[1]), BF16)
    uses_window = config.entries.get("use_sliding_window", True)
    model = Model(
        *(family, hidden, expert, heads, kv_heads, head_size),
        eps=config.fraction("rms_norm_eps", "layer_norm_epsilon", "layer_norm_eps", default=1e-6),
        routing=_routing(config, family),
        other_mlp_widths=tuple(sorted({dense, shared} - {expert})),
        other_norm_widths=(head_size,),
        partial=turned if turned < head_size else 0,
        is_neox=family not in _NEIGHBOUR_PAIRS,
        window=config.size("sliding_window", default=0, most=1 << 31) if uses_window else 0,
        has_full_layers=_has_full_layers(config, family),
        scale=_scale(config),
        has_sinks=family == "gpt_oss",
        dtype=dtype if dtype in FLOATS else BF16,
    )
    latent = config.size("kv_lora_rank", default=0, most=4096)
    return _with_latent_attention(model, config, latent) if latent else model


def _has_full_layers(config: _Config, family: str) -> bool:
    """Most models with a window use it in some layers only, and not all say in which."""
    kinds = config.entries.get("layer_types")
    if isinstance(kinds, list):
        return any(kind != "sliding_attention" for kind in kinds)
    return family not in _ALWAYS_WINDOWED


def _scale(config: _Config) -> float | None:
    divisor = config.positive("query_pre_attn_scalar")
    return divisor**-0.5 if divisor else config.positive("attention_multiplier")


def _latent_scale(config: _Config, head_size: int) -> float:
    """That of a whole head, though decoding is on the latent. YaRN raises it."""
    rope = config.first("rope_scaling", "rope_parameters")[1]
    rope = rope if isinstance(rope, dict) else {}
    factor, weight = (config.positive(key, rope) for key in ("factor", "mscale_all_dim"))
    raised = 1 + 0.1 * (weight or 0) * math.log(max(factor or 1, 1))
    return raised**2 / math.sqrt(head_size)


def _with_latent_attention(model: Model, config: _Config, latent: int) -> Model:
    rotated = config.size("qk_rope_head_dim", default=64, most=4096) // 2 * 2
    widths = {latent, config.size("q_lora_rank", default=latent)}
    head_size = config.size("qk_nope_head_dim", default=128, most=4096) + rotated
    return replace(
        model,
        kv_heads=1,
        head_size=head_size,
        scale=_latent_scale(config, head_size),
        rotated=rotated,
        partial=0,
        latent=latent,
        other_norm_widths=tuple(sorted(widths)),
    )


def _routing(config: _Config, family: str) -> Routing | None:
    names = ("num_experts", "num_local_experts", "n_routed_experts")
    if not (experts := config.size(*names, default=0, most=_MOST_EXPERTS)):
        return None
    topk = config.size("num_experts_per_tok", "experts_per_token", default=1, most=experts)
    default = "sigmoid" if family in _SIGMOID_ROUTERS else "softmax"
    scoring = config.entries.get("scoring_func") or default
    if scoring not in ("softmax", "sigmoid"):
        raise config.wrong("scoring_func", "softmax or sigmoid")
    renormalize = bool(config.entries.get("norm_topk_prob", True))
    return Routing(experts, topk, scoring, scoring == "sigmoid", renormalize)


def one_rank(model: Model, ranks: int) -> Model:
    """Heads and MLP columns are split. KV heads are repeated where they are fewer than ranks."""
    widths = (model.mlp_width, *model.other_mlp_widths)
    uneven = [f"{model.heads} heads"] * bool(model.heads % ranks)
    uneven += [f"{model.kv_heads} KV heads"] * bool(
        model.kv_heads % ranks and ranks % model.kv_heads
    )
    uneven += [f"an MLP width of {width}" for width in widths if width % ranks]
    if uneven:
        raise UsageError(
            f"--tp {ranks} does not divide {' or '.join(uneven)}. "
            f"`kernelproof pad MODEL_DIR --tp {ranks}` plans a model that it does."
        )
    return replace(
        model,
        name=f"{model.name}-tp{ranks}" if ranks > 1 else model.name,
        heads=model.heads // ranks,
        kv_heads=max(model.kv_heads // ranks, 1),
        mlp_width=widths[0] // ranks,
        other_mlp_widths=tuple(width // ranks for width in widths[1:]),
    )
