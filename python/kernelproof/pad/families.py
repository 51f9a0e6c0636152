"""The architectures that can be padded. Each lists the modules of its layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad import rules
from kernelproof.pad.geometry import Axis
from kernelproof.pad.rules import EACH_EXPERT, Block

MARKER = "kernelproof_pad"  # the key that a padded config gains


@dataclass(frozen=True)
class Family:
    name: str
    model_types: tuple[str, ...]
    architectures: tuple[str, ...]
    attention: Block = rules.ATTENTION
    linear_attention: Block = ()
    mlp: Block = rules.MLP
    experts: tuple[Block, ...] = ()  # the ways in which a layer may store them, with their router
    norms: Block = rules.NORMS
    defaults: Mapping[str, Any] = field(default_factory=dict)  # transformers', for absent keys
    has_vocabulary: bool = True
    mtp_prefix: str | None = None  # of the MTP layers; "" if they follow the others
    unsplit: str | None = None  # matches the tensors whose shapes depend on no padded count
    # What transformers' config class, which the engines use too, insists on:
    heads_divide_hidden: bool = False
    fixed_heads_with: str | None = None  # a rotary setting whose length it checks by the heads
    # Another form that the same weights can take:
    tower: str | None = None  # matches what the last model type and architecture do without


def _with_experts(*beside: rules.Rule) -> tuple[Block, ...]:
    layouts = (rules.SINGLE_EXPERTS, rules.STACKED_EXPERTS)
    return tuple((*layout, rules.router(), *beside) for layout in layouts)


_BIASED = rules.attention("attention_bias", "attention_bias")
_NORMED = (*_BIASED, *rules.qk_norms())
_QWEN_MTP = r"mtp\.(fc|norm|pre_fc_norm_hidden|pre_fc_norm_embedding)\."
_DEEPSEEK_MTP = r"(model\.)?layers\.\d+\.(enorm|hnorm|eh_proj|shared_head\.norm)\."
_DEEPSEEK_EXPERTS = _with_experts(rules.ROUTER_CORRECTION, *rules.SHARED_EXPERTS)

MISTRAL = Family("Mistral", ("mistral",), ("MistralForCausalLM", "MistralModel"))
# Its config wants heads that divide hidden_size. Where they do not, forms.py declares another.
LLAMA = Family(
    "Llama",
    ("llama",),
    ("LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"),
    _BIASED,
    mlp=rules.mlp(bias="mlp_bias"),
)
LLAMA_AS_SEED_OSS = replace(
    LLAMA,
    name="Llama declared as Seed-OSS",
    model_types=("seed_oss",),
    attention=rules.attention("attention_bias", "attention_out_bias"),
    defaults={"attention_bias": True, "head_dim": 128, "num_key_value_heads": 8},
)
MIXTRAL = Family(
    "Mixtral",
    ("mixtral",),
    ("MixtralForCausalLM", "MixtralModel"),
    experts=(
        (
            *rules.mlp(f"block_sparse_moe.experts.{EACH_EXPERT}", names=("w1", "w3", "w2")),
            rules.router("block_sparse_moe.gate"),
        ),
        (*rules.stacked_experts(Axis.MLP_FUSED, Axis.MLP), rules.router()),
    ),
)
PHI3 = Family(
    "Phi-3/4",
    ("phi3",),
    ("Phi3ForCausalLM", "Phi3Model"),
    rules.FUSED_ATTENTION,
    mlp=rules.FUSED_MLP,
    fixed_heads_with="long_factor",
)
GEMMA3 = Family(
    "Gemma-3",
    ("gemma3", "gemma3_text"),
    ("Gemma3ForConditionalGeneration", "Gemma3Model", "Gemma3TextModel", "Gemma3ForCausalLM"),
    _NORMED,
    norms=(*rules.NORMS, *rules.norms("pre_feedforward_layernorm", "post_feedforward_layernorm")),
    defaults={
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "vocab_size": 262_208,
    },
    heads_divide_hidden=True,
    tower=r"(model\.)?(vision_tower|multi_modal_projector)\.",
)
GPT_OSS = Family(
    "gpt-oss",
    ("gpt_oss",),
    ("GptOssForCausalLM", "GptOssModel"),
    (*_BIASED, rules.SINKS),
    experts=(
        (
            *rules.biased_and_transposed(rules.stacked_experts(Axis.MLP_INTERLEAVED, Axis.MLP)),
            rules.router("mlp.router", bias=True),
        ),
    ),
    defaults={"head_dim": 64, "attention_bias": True},
)
QWEN2 = Family("Qwen2", ("qwen2",), ("Qwen2ForCausalLM", "Qwen2Model"), rules.attention(True))
QWEN3 = Family(
    "Qwen3", ("qwen3",), ("Qwen3ForCausalLM", "Qwen3Model"), _NORMED, defaults={"head_dim": 128}
)
QWEN3_MOE = Family(
    "Qwen3-MoE",
    ("qwen3_moe",),
    ("Qwen3MoeForCausalLM", "Qwen3MoeModel"),
    _NORMED,
    experts=_with_experts(),
)
QWEN3_5 = Family(
    "Qwen3.5",
    ("qwen3_5", "qwen3_5_text"),
    ("Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM", "Qwen3_5Model", "Qwen3_5TextModel"),
    _NORMED,
    linear_attention=(*rules.LINEAR_PROJECTIONS, *rules.DELTA_RULE),
    defaults={
        "head_dim": 256,
        "attn_output_gate": True,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
    },
    mtp_prefix="mtp.",
    unsplit=rf"(model\.)?visual\.|{_QWEN_MTP}",
)
QWEN3_5_MOE = replace(
    QWEN3_5,
    name="Qwen3.5-MoE",
    model_types=("qwen3_5_moe", "qwen3_5_moe_text"),
    architectures=tuple(name.replace("3_5", "3_5Moe") for name in QWEN3_5.architectures),
    experts=_with_experts(*rules.GATED_SHARED_EXPERT),
)
QWEN3_NEXT = replace(
    QWEN3_5_MOE,
    name="Qwen3-Next",
    model_types=("qwen3_next",),
    architectures=("Qwen3NextForCausalLM", "Qwen3NextModel"),
    linear_attention=(*rules.FUSED_LINEAR_PROJECTIONS, *rules.DELTA_RULE),
    unsplit=_QWEN_MTP,
)
DEEPSEEK_V3 = Family(
    "DeepSeek-V3",
    ("deepseek_v3",),
    ("DeepseekV3ForCausalLM", "DeepseekV3Model"),
    rules.LATENT_ATTENTION,
    experts=_DEEPSEEK_EXPERTS,
    defaults={"q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1},
    mtp_prefix="",
    unsplit=_DEEPSEEK_MTP,
)
GLM4_5 = replace(
    DEEPSEEK_V3,
    name="GLM-4.5",
    model_types=("glm4_moe",),
    architectures=("Glm4MoeForCausalLM", "Glm4MoeModel"),
    attention=(*rules.attention("attention_bias"), *rules.qk_norms("use_qk_norm")),
    defaults={"first_k_dense_replace": 1, "n_shared_experts": 1},
)
DFLASH2 = replace(
    QWEN3,
    name="DFlash2 drafter",
    architectures=("DFlash2DraftModel",),
    has_vocabulary=False,
    unsplit=r"(model\.)?(fc|hidden_norm|candidate_selector|layers\.\d+\.(attention|mlp)_conv)\.",
)
FAMILIES = (
    *(LLAMA, LLAMA_AS_SEED_OSS, MISTRAL, MIXTRAL, PHI3, GEMMA3, GPT_OSS, DEEPSEEK_V3, GLM4_5),
    *(QWEN2, QWEN3, QWEN3_MOE, QWEN3_5, QWEN3_5_MOE, QWEN3_NEXT, DFLASH2),
)


def is_padded_as_seed_oss(config: Mapping[str, Any]) -> bool:
    return MARKER in config and config.get("model_type") in LLAMA_AS_SEED_OSS.model_types


def with_llamas_classes(config: Mapping[str, Any]) -> dict[str, Any]:
    """When transformers saves a Llama that was declared as Seed-OSS, it names that one's class."""
    names = config.get("architectures")
    if not is_padded_as_seed_oss(config) or not isinstance(names, list):
        return dict(config)
    return {**config, "architectures": [str(name).replace("SeedOss", "Llama") for name in names]}


def family_of(config: Mapping[str, Any]) -> Family:
    """Both names must be known: other architectures borrow a model_type and change the layers."""
    model_type, architectures = config.get("model_type"), config.get("architectures") or []
    if not isinstance(architectures, list):
        raise UsageError(f"architectures must be a list of names, not {architectures!r}")
    known_as = with_llamas_classes(config).get("architectures") or []
    for family in FAMILIES:
        if model_type in family.model_types and all(
            name in family.architectures for name in known_as
        ):
            return family
    named = f", architectures {architectures}" if architectures else ""
    raise UsageError(
        f"unknown architecture (model_type {model_type!r}{named}). "
        f"Padding rules exist for {', '.join(family.name for family in FAMILIES)}"
    )
