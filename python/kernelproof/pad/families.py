"""The architectures that can be padded, and what sets each apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kernelproof.errors import UsageError

_QKV = ("q_proj", "k_proj", "v_proj")
_ATTENTION_BIAS = {"attention_bias": (*_QKV, "o_proj")}


@dataclass(frozen=True)
class Family:
    name: str
    model_types: tuple[str, ...]
    architectures: tuple[str, ...]
    biases: tuple[str, ...] = ()
    biases_by_flag: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    default_head_dim: int | None = None  # None: hidden_size / heads
    qk_norm: bool = False
    hybrid: bool = False  # linear-attention layers, gated attention and MTP layers
    has_vocabulary: bool = True
    unsplit: str | None = None  # matches the tensors whose shapes depend on no padded count
    heads_divide_hidden: bool = False  # transformers' config class insists on it
    ignores_head_dim: str | None = None  # the engine that derives it from hidden_size instead


LLAMA = Family(
    "Llama",
    ("llama",),
    ("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"),
    biases_by_flag={**_ATTENTION_BIAS, "mlp_bias": ("gate_proj", "up_proj", "down_proj")},
    heads_divide_hidden=True,
)
MISTRAL = Family("Mistral", ("mistral",), ("MistralForCausalLM", "MistralModel"))
QWEN2 = Family(
    "Qwen2", ("qwen2",), ("Qwen2ForCausalLM", "Qwen2Model"), biases=_QKV, ignores_head_dim="vLLM"
)
QWEN3 = Family(
    "Qwen3",
    ("qwen3",),
    ("Qwen3ForCausalLM", "Qwen3Model"),
    biases_by_flag=_ATTENTION_BIAS,
    default_head_dim=128,
    qk_norm=True,
)
QWEN3_5 = Family(
    "Qwen3.5",
    ("qwen3_5", "qwen3_5_text"),
    ("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM", "Qwen3_5Model", "Qwen3_5TextModel"),
    biases_by_flag=_ATTENTION_BIAS,
    default_head_dim=256,
    qk_norm=True,
    hybrid=True,
    unsplit=r"(model\.)?visual\.|mtp\.(fc|norm|pre_fc_norm_hidden|pre_fc_norm_embedding)\.",
)
DFLASH2 = Family(
    "DFlash2 drafter",
    ("qwen3",),
    ("DFlash2DraftModel",),
    biases_by_flag=_ATTENTION_BIAS,
    default_head_dim=128,
    qk_norm=True,
    has_vocabulary=False,
    unsplit=r"(model\.)?(fc|hidden_norm|candidate_selector|layers\.\d+\.(attention|mlp)_conv)\.",
)
FAMILIES = (LLAMA, MISTRAL, QWEN2, QWEN3, QWEN3_5, DFLASH2)


def family_of(config: Mapping[str, Any]) -> Family:
    """Both names must be known: other architectures borrow a model_type and change the layers."""
    model_type, architectures = config.get("model_type"), config.get("architectures") or []
    if not isinstance(architectures, list):
        raise UsageError(f"architectures must be a list of names, not {architectures!r}")
    for family in FAMILIES:
        if model_type in family.model_types and all(
            name in family.architectures for name in architectures
        ):
            return family
    named = f", architectures {architectures}" if architectures else ""
    raise UsageError(
        f"unknown architecture (model_type {model_type!r}{named}). "
        f"Padding rules exist for {', '.join(family.name for family in FAMILIES)}"
    )
