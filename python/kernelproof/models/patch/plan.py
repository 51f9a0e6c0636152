"""Decides, module by module, what is replaced and by which ops. It changes nothing."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from kernelproof.models.patch import attention, code, delta_net, dense, mlp, norms
from kernelproof.models.patch.attention import HeadNorm, RotaryAttention
from kernelproof.models.patch.site import Declined, Site

ENTRY = "kernelproof"  # our name in transformers' interfaces
Way = tuple[str, ...]  # the ops of one way to compute a module


class Left(Exception):
    """Says why a module stays as it is."""


@dataclass(frozen=True)
class Plan:
    ways: Sequence[Way]  # the fastest first
    forward: Callable[..., Any] | None = None
    config: dict[str, Any] = field(default_factory=dict)  # what the module's own view overrides
    absorbs: tuple[str, ...] = ()  # the children whose work it does
    fuses: tuple[str, ...] = ()  # and those whose work only its first way does
    transposes: tuple[str, ...] = ()  # the parameters that need their other axis contiguous
    projects: bool = False  # it has a dense product of its own


Planner = Callable[[Any], Plan]
_HEAD_NORMS: dict[Any, tuple[str, float]] = {
    norms.rounded_twice: ("variance_epsilon", 0.0),
    norms.by_one_plus_weight: ("eps", 1.0),
}


def _norm(forward: Callable[..., Any], op: str) -> Planner:
    def plan(module: Any) -> Plan:
        if module.weight.ndim != 1:
            raise Left("its weight has several axes")
        return Plan([(op,)], forward)

    return plan


def _activations(module: Any) -> list[str]:
    kind = type(module.act_fn)
    if kind not in mlp.ACTIVATIONS:
        raise Left(f"no op gates by {kind.__name__}")
    return [f"{mlp.ACTIVATIONS[kind]}_and_mul", "act_and_mul"]


def _mlp(module: Any) -> Plan:
    return Plan([(op,) for op in _activations(module)], mlp.gated_mlp, absorbs=("act_fn",))


def _router(forward: Callable[..., Any], op: str = "moe_fused_topk") -> Planner:
    def plan(module: Any) -> Plan:
        if module.weight.shape[0] > 1024:
            raise Left("it has more than 1024 experts")
        return Plan([(op,)], forward, projects=True)

    return plan


def _delta_net(project: Callable[..., Any]) -> Planner:
    def plan(module: Any) -> Plan:
        if module.activation not in ("silu", "swish") or not 2 <= module.conv_kernel_size <= 4:
            raise Left("its convolution does not have SiLU and from 2 to 4 taps")
        if module.head_k_dim > 256:
            raise Left("its keys have more than 256 elements")
        convolutions = "causal_conv1d_fn", "causal_conv1d_update"
        rules = "chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule"
        ways = [(*convolutions, "fused_gdn_gating", *rules)]
        return Plan(ways, partial(delta_net.gated_delta_net, project), absorbs=("conv1d",))

    return plan


def _through_the_interface(module: Any, is_known: bool, *head_sizes: int) -> dict[str, Any]:
    """Under eager attention, only a known layer is sure to say when it wants the weights."""
    function = code.eager_attention_of(type(module))
    options = EAGER.get(code.digest(function), (None, None))[1]
    eager = attention.Eager(function, is_known and options is not None, **options or {})
    chosen = module.config._attn_implementation
    if chosen not in attention.READABLE or (chosen == "eager" and not eager.is_known):
        raise Left(f'it uses {chosen} attention: load it with attn_implementation="sdpa"')
    if not attention.fits(*head_sizes):
        raise Left(f"its head size is no multiple of 8 up to {attention.MOST_HEAD_SIZE}")
    return {"_attn_implementation": ENTRY, "eager": eager}


def _rotary(has_norms: bool = False, **options: bool) -> Planner:
    def plan(module: Any) -> Plan:
        config = _through_the_interface(module, True, module.head_dim)
        rest = ("attention", "attention_gate") if options.get("has_gate") else ("attention",)
        if not has_norms:
            return Plan([("rotary_embedding", *rest)], RotaryAttention(None, **options), config)
        kind = type(module.q_norm)
        try:
            own = plan_for(module.q_norm)
        except Left:
            own = Plan([])
        if own.forward not in _HEAD_NORMS or type(module.k_norm) is not kind:
            return Plan([("attention",)], config=config)
        forward = RotaryAttention(HeadNorm(kind, *_HEAD_NORMS[own.forward]), **options)
        ways = [("fused_qk_norm_rope", *rest), (*own.ways[0], "rotary_embedding", *rest)]
        return Plan(ways, forward, config, fuses=("q_norm", "k_norm"))

    return plan


def _before_dropout(planner: Planner) -> Planner:
    """Seed-OSS's layers are Llama's, and then a dropout."""

    def unless_it_drops(forward: Any, site: Site, module: Any, *args: Any, **kwargs: Any) -> Any:
        if module.training and module.residual_dropout:
            raise Declined("dropout is on: use model.eval()")
        return forward(site, module, *args, **kwargs)

    def plan(module: Any) -> Plan:
        llamas = planner(module)
        return replace(llamas, forward=partial(unless_it_drops, llamas.forward))

    return plan


def _latent(module: Any) -> Plan:
    config = _through_the_interface(module, True, module.qk_head_dim, module.v_head_dim)
    return Plan([("rotary_embedding", "attention")], attention.latent_attention, config)


_OF_EXPERTS = ("_is_expert_parallel", "has_post_expert_norm", "has_gate", "is_transposed")


def _experts(module: Any) -> Plan:
    if not all(hasattr(module, name) for name in _OF_EXPERTS):
        raise Left("this release of transformers describes its experts in another way")
    if module._is_expert_parallel or module.has_post_expert_norm or not module.has_gate:
        raise Left("its experts are spread over ranks, have a norm, or have no gate")
    gating = GATINGS.get(code.digest(type(module)._apply_gate, type(module)))
    if gating is None or "_apply_gate" in vars(module):
        raise Left("no op has its experts' activation")
    is_clamped = gating[1]
    activations = ["swigluoai_and_mul"] if is_clamped else _activations(module)
    parts = "moe_compute_index", "moe_expand_input", "group_gemm", "moe_combine_result"
    return Plan(
        [("fused_experts",), *((*parts, op) for op in activations)],
        config={"_experts_implementation": ENTRY, "is_clamped": is_clamped},
        absorbs=("act_fn",),
        transposes=mlp.EXPERT_WEIGHTS if module.is_transposed else (),
    )


# By `code.digest`, each with a place in transformers.models that has that code.
FORWARDS: dict[str, tuple[str, Planner]] = {
    "6786a1d7ba35": ("llama.LlamaRMSNorm", _norm(norms.rounded_twice, "rms_norm")),
    "6d4b90a0b3f3": ("gpt_oss.GptOssRMSNorm", _norm(norms.rounded_once, "gated_layer_norm")),
    "7a2ae796d834": ("gemma3.Gemma3RMSNorm", _norm(norms.by_one_plus_weight, "gemma_rms_norm")),
    "dc50d966e454": ("qwen3_5.Qwen3_5RMSNormGated", _norm(norms.gated, "gated_layer_norm")),
    "6a237578c2e3": ("llama.LlamaMLP", _mlp),
    "32c8147db60b": ("seed_oss.SeedOssMLP", _before_dropout(_mlp)),
    "5ac85579084f": ("mixtral.MixtralTopKRouter", _router(mlp.mixtral_router)),
    "9a068041549c": ("qwen3_moe.Qwen3MoeTopKRouter", _router(mlp.qwen3_router)),
    "a6422ce1d735": ("qwen3_5_moe.Qwen3_5MoeTopKRouter", _router(mlp.qwen3_5_router)),
    "e3a8dc1dc8e1": ("gpt_oss.GptOssTopKRouter", _router(mlp.gpt_oss_router)),
    "79448cc195d2": (
        "deepseek_v3.DeepseekV3TopkRouter",
        _router(mlp.grouped_router, "grouped_topk"),
    ),
    "941a170c51d5": ("qwen3_5.Qwen3_5GatedDeltaNet", _delta_net(delta_net.projected_apart)),
    "bd3f132c76e5": (
        "qwen3_next.Qwen3NextGatedDeltaNet",
        _delta_net(delta_net.projected_by_key_head),
    ),
    "fcc9b0f66b30": ("llama.LlamaAttention", _rotary()),
    "f72acbcb71ce": ("mistral.MistralAttention", _rotary()),
    "58de13b35758": ("seed_oss.SeedOssAttention", _before_dropout(_rotary())),
    "0b41c4d1b3d2": ("qwen2.Qwen2Attention", _rotary()),
    "48536f680041": ("qwen3.Qwen3Attention", _rotary(has_norms=True)),
    "25eaf93e4ab5": ("qwen3_5.Qwen3_5Attention", _rotary(has_norms=True, has_gate=True)),
    "83fbb306a537": ("gemma2.Gemma2Attention", _rotary(has_softcap=True)),
    "da785abe0223": ("gemma3.Gemma3Attention", _rotary(has_norms=True)),
    "28a75a8bda74": ("gpt_oss.GptOssAttention", _rotary(repeats_angles=False)),
    "cf6b9a7dc4e8": ("deepseek_v3.DeepseekV3Attention", _latent),
}
EAGER: dict[str, tuple[str, dict[str, bool]]] = {
    "c47157108e45": ("llama.eager_attention_forward", {}),
    "1ef377a83087": ("gemma2.eager_attention_forward", {"has_softcap": True}),
    "230e4cafc49d": ("gpt_oss.eager_attention_forward", {"has_sinks": True}),
}
GATINGS: dict[str, tuple[str, bool]] = {  # and whether it is the clamped one
    "734ba497272e": ("mixtral.MixtralExperts._apply_gate", False),
    "6f9c9cd96a96": ("gpt_oss.GptOssExperts._apply_gate", True),
}


def _uses_experts_interface(forward: Any) -> bool:
    """Quantised experts have an interface of their own."""
    closure = inspect.getclosurevars(forward).nonlocals if inspect.isfunction(forward) else {}
    return closure.get("experts_interface") is ALL_EXPERTS_FUNCTIONS


def _uses_attention_interface(module: Any) -> bool:
    """And does not otherwise depend on which entry is chosen."""
    forward = type(module).forward
    registry = getattr(code.unwrapped(forward), "__globals__", {}).get("ALL_ATTENTION_FUNCTIONS")
    return (
        registry is ALL_ATTENTION_FUNCTIONS
        and "config" in vars(module)
        and code.mentions(forward, "ALL_ATTENTION_FUNCTIONS") == 1
        and code.mentions(forward, "_attn_implementation") == 1
    )


def plan_for(module: Any) -> Plan:
    kind = type(module)
    if "forward" in vars(module):
        raise Left("something else has replaced its forward")
    if any(type(each) is not torch.nn.Parameter for each in module.parameters(recurse=False)):
        raise Left("its parameters are quantised or sharded")
    if kind is torch.nn.Linear:
        return Plan([()], dense.linear, projects=True)
    if isinstance(module, torch.nn.Embedding):
        raise Left("an embedding is torch's")
    if _uses_experts_interface(kind.forward):
        return _experts(module)
    if known := FORWARDS.get(code.digest(kind.forward, kind)):
        return known[1](module)
    if _uses_attention_interface(module):
        return Plan([("attention",)], config=_through_the_interface(module, False))
    has_parts = any(True for _ in module.children())
    raise Left(
        f"no replacement is written for {'the code around its parts' if has_parts else 'it'}"
    )
