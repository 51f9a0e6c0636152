"""The families that are known without transformers. Tests hold each to its trace."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.models import parts
from kernelproof.models.config import MOST_HEADS, MOST_LAYERS, MOST_TOKENS, Config
from kernelproof.models.parts import Attention, Layer, Norm, NormForm, Part, Rope, Uncovered

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
_FUNCTIONS = {
    **dict.fromkeys(("silu", "swish"), "silu"),
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_new", "gelu_fast"), "gelu_tanh"),
}
_MOST_HEAD_SIZE, _MOST_EXPERTS, _MOST_WINDOW = 4096, 4096, 1 << 31

Block = Callable[[Config, "Family", int], Iterator[Part]]  # of one layer


@dataclass(frozen=True)
class Family:
    stem: str  # of its classes' names
    defaults: Mapping[str, Any]  # transformers'. A published config may leave any of them out.
    mlp: Block
    kind_of: Callable[[Config, int], str] = lambda config, layer: FULL  # without `layer_types`
    kinds: tuple[str, ...] = ()  # that `layer_types` may hold, if the family reads it
    norm: NormForm = ""
    options: str = ""  # of its attention


def parts_of(config: Config, family: Family) -> tuple[int, list[tuple[Layer, Part]]]:
    """Its hidden size, and its parts."""
    config = replace(config.language_model(), defaults={**_COMMON, **family.defaults})
    hidden, count = config.size("hidden_size"), config.size("num_hidden_layers", MOST_LAYERS)
    norm, vocabulary = _norm(config, hidden, family.norm), config.size("vocab_size", MOST_TOKENS)
    kinds = config.listed("layer_types", str, count) if family.kinds else ()
    if not set(kinds) <= set(family.kinds):
        raise config.wrong("layer_types", f"only {' and '.join(family.kinds)}")

    placed: list[tuple[Layer, Part]] = []
    for layer in range(count):
        kind = kinds[layer] if kinds else family.kind_of(config, layer)
        mixer = _delta_net(config) if kind == LINEAR else _attention(config, family, kind)
        own = (norm, parts.PROJECTIONS, *mixer, parts.SUMS, *family.mlp(config, family, layer))
        placed += [(layer, part) for part in own]
    ends: list[Part] = [parts.EMBEDDING, *[parts.SUMS] * ("gemma" in family.options)]
    ends += [norm, parts.PROJECTIONS]
    if "gemma" in family.options and (cap := config.number("final_logit_softcapping", unset=0)):
        ends.append(parts.Softcap(vocabulary, cap))
    return hidden, [*placed, *((None, part) for part in (*ends, parts.Sampling(vocabulary)))]


def _norm(config: Config, width: int, form: NormForm) -> Norm:
    return Norm(width, config.number("rms_norm_eps", 1), form)


def _rope_settings(config: Config) -> Config:
    return config.table("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def _attention(config: Config, family: Family, kind: str) -> Iterator[Part]:
    heads, options = config.size("num_attention_heads", MOST_HEADS), family.options.split()
    if config.get("is_causal") is False or config.flag("use_bidirectional_attention"):
        yield Uncovered("attention", "it has no causal mask")
        return
    if "latent" in options:
        yield from _latent_attention(config, heads)
        return
    kv_heads = config.size("num_key_value_heads", MOST_HEADS, heads)
    if heads % kv_heads:
        raise UsageError(f"{config.place}: {heads} heads do not divide among {kv_heads} KV heads")
    size = config.size("head_dim", _MOST_HEAD_SIZE, max(config.size("hidden_size") // heads, 1))
    if "qk-norm" in options:
        yield _norm(config, size, family.norm)

    rope, rotated = _rope_settings(config), size
    if "gated" in options:
        share = config.number("partial_rotary_factor", 1, 1)
        rotated = (int(size * rope.number("partial_rotary_factor", 1, share)) + 1) // 2 * 2
    yield Rope(heads, kv_heads, size, rotated)
    if "mrope" in options:
        _, height, width = rope.listed("mrope_section", int, 3) or (11, 11, 10)
        height, width = (
            len(range(n, min(3 * s, rotated // 2), 3)) for n, s in ((1, height), (2, width))
        )
        yield parts.Mrope(
            heads, kv_heads, size, (rotated // 2 - height - width, height, width), True
        )

    yield Attention(
        *(heads, kv_heads, size),
        (config.number("query_pre_attn_scalar") if "gemma" in options else size) ** -0.5,
        window=config.size("sliding_window", _MOST_WINDOW) if kind == SLIDING else 0,
        softcap=config.number("attn_logit_softcapping", unset=0) if "softcap" in options else 0,
        sinks="sinks" in options,
    )
    if "gated" in options:
        yield parts.OutputGate(heads * size)


def _latent_attention(config: Config, heads: int) -> Iterator[Part]:
    keys = ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim", "kv_lora_rank")
    own, rotated, value_size, latent = (config.size(key, _MOST_HEAD_SIZE) for key in keys)
    size, query_latent, rope = (
        own + rotated,
        config.size("q_lora_rank", unset=0),
        _rope_settings(config),
    )
    yield from (Norm(width, 1e-6) for width in (query_latent, latent) if width)  # not the config's
    yield Rope(heads, 1, size, rotated, True, config.flag("rope_interleave"))
    raised = 1.0
    if (rope.get("rope_type") or rope.get("type") or "default") != "default":  # YaRN
        stretch = math.log(max(rope.number("factor", unset=1), 1))
        raised += 0.1 * rope.number("mscale_all_dim", unset=0) * stretch
    yield Attention(
        *(heads, 1, size, raised**2 * size**-0.5, value_size * (value_size != size)),
        latent=latent,
        rotated=rotated,
        query_latent=query_latent,
    )


def _delta_net(config: Config) -> Iterator[Part]:
    keys, values = (config.size(f"linear_num_{of}_heads", MOST_HEADS) for of in ("key", "value"))
    if values % keys:
        raise UsageError(
            f"{config.place}: {values} value heads do not divide among {keys} key heads"
        )
    sizes = [config.size(f"linear_{of}_head_dim", _MOST_HEAD_SIZE) for of in ("key", "value")]
    channels, taps = (
        2 * keys * sizes[0] + values * sizes[1],
        config.size("linear_conv_kernel_dim", 64),
    )
    if _function(config) != "silu":
        yield Uncovered("linear_attn", "its convolution's activation is not SiLU")
    yield parts.Convolution(channels, taps, silu=True)
    yield from (parts.DecayGates(values), parts.DeltaRule(keys, values, *sizes))
    yield _norm(config, sizes[1], "gated")


def _function(config: Config) -> str:
    key = "hidden_activation" if "hidden_activation" in config.defaults else "hidden_act"
    return _FUNCTIONS.get(str(config.get(key)), "")


def _activation(config: Config, width: int) -> Part:
    if function := _function(config):
        return parts.Activation(function, width)
    return Uncovered("mlp", "its activation is not SiLU or GELU")


def _dense(config: Config, family: Family, layer: int) -> Iterator[Part]:
    yield _activation(config, config.size("intermediate_size"))


def _routed(config: Config, width_key: str, renormalized: bool) -> tuple[parts.Router, Part]:
    names = ("n_routed_experts", "num_experts", "num_local_experts")
    key = next((name for name in names if name in config.entries), "num_experts")
    count = config.size(key, _MOST_EXPERTS)
    topk, width = config.size("num_experts_per_tok", count), config.size(width_key)
    experts = parts.Experts(_function(config), count, topk, config.size("hidden_size"), width)
    router = parts.Router("softmax", count, topk, renormalized)
    return router, experts if experts.function else _activation(config, width)


def _mixtral_mlp(config: Config, family: Family, layer: int) -> Iterator[Part]:
    yield from _routed(config, "intermediate_size", True)


def _qwen_mlp(config: Config, family: Family, layer: int) -> Iterator[Part]:
    may_be_dense = "decoder_sparse_step" in config.defaults
    if may_be_dense and (
        (layer + 1) % config.size("decoder_sparse_step")
        or layer in config.listed("mlp_only_layers", int)
        or config.get("num_experts") == 0
    ):
        yield from _dense(config, family, layer)
        return
    renormalized = config.flag("norm_topk_prob") or not may_be_dense
    yield from _routed(config, "moe_intermediate_size", renormalized)
    if "shared_expert_intermediate_size" in config.defaults:
        yield _activation(config, config.size("shared_expert_intermediate_size"))
        yield parts.SHARED_GATE


def _deepseek_mlp(config: Config, family: Family, layer: int) -> Iterator[Part]:
    if layer < config.size("first_k_dense_replace", unset=0):
        yield from _dense(config, family, layer)
        return
    router, experts = _routed(config, "moe_intermediate_size", config.flag("norm_topk_prob"))
    groups = config.size("n_group", router.experts)
    kept = config.size("topk_group", groups)
    if router.experts % groups or router.topk > kept * router.experts // groups:
        raise config.wrong("n_group", "equal groups, of which those kept hold a token's experts")
    router = replace(router, groups=groups, kept_groups=kept) if kept < groups else router
    factor = config.number("routed_scaling_factor")
    yield from (replace(router, scoring="sigmoid", bias=True, factor=factor), experts)
    yield _activation(
        config, config.size("moe_intermediate_size") * config.size("n_shared_experts")
    )


def _gpt_oss_mlp(config: Config, family: Family, layer: int) -> Iterator[Part]:
    router, _ = _routed(config, "intermediate_size", True)
    sizes = (
        router.experts,
        router.topk,
        config.size("hidden_size"),
        config.size("intermediate_size"),
    )
    alpha, limit = config.number("swiglu_alpha"), config.number("swiglu_limit")
    yield from (router, parts.Experts("swigluoai", *sizes, alpha, limit, bias=True))


def _sliding_if(is_sliding: Callable[[Config, int], object]) -> Callable[[Config, int], str]:
    return lambda config, layer: SLIDING if is_sliding(config, layer) else FULL


def _has_qwens_window(config: Config, layer: int = 0) -> bool:
    return config.flag("use_sliding_window") and bool(config.get("sliding_window"))


def _is_past_max_window_layers(config: Config, layer: int) -> bool:
    return layer >= config.size("max_window_layers", unset=0)


def _hybrid(config: Config, layer: int) -> str:
    return LINEAR if (layer + 1) % config.size("full_attention_interval", unset=4) else FULL


def _sizes(
    vocabulary: int, hidden: int, width: int, layers: int, heads: int, kv: int | None
) -> dict[str, Any]:
    keys = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads"
    sizes = dict(zip(keys.split(), (vocabulary, hidden, width, layers, heads), strict=True))
    return {**sizes, "num_key_value_heads": kv}


def _experts(count: int, topk: int, width: int = 0, **more: Any) -> dict[str, Any]:
    return {
        "num_experts": count,
        "num_experts_per_tok": topk,
        "moe_intermediate_size": width,
        **more,
    }


_COMMON: dict[str, Any] = {"rms_norm_eps": 1e-6, "hidden_act": "silu"}
_WINDOWS, _HYBRID = (FULL, SLIDING), (FULL, LINEAR)
_QWEN_WINDOW = {"sliding_window": 4096, "max_window_layers": 28}
_DELTA_NET = {
    "head_dim": 256,
    "partial_rotary_factor": 0.25,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
_GEMMA = {
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "hidden_activation": "gelu_pytorch_tanh",
}
_ALL_OR_NONE = _sliding_if(lambda config, _: config.get("sliding_window"))
_EVEN_LAYERS = _sliding_if(lambda _, layer: layer % 2 == 0)

_QWEN2 = Family(
    *("Qwen2", _sizes(151936, 4096, 22016, 32, 32, 32) | _QWEN_WINDOW, _dense),
    _sliding_if(lambda c, layer: _has_qwens_window(c) and _is_past_max_window_layers(c, layer)),
    _WINDOWS,
)
_QWEN3_5 = Family(
    *("Qwen3_5", _sizes(248320, 4096, 12288, 32, 16, 4) | _DELTA_NET, _dense),
    kind_of=_hybrid,
    kinds=_HYBRID,
    norm="1+w",
    options="qk-norm gated mrope",
)
_QWEN3_5_MOE = replace(
    _QWEN3_5,
    stem="Qwen3_5Moe",
    defaults=_sizes(248320, 2048, 0, 40, 16, 2)
    | _DELTA_NET
    | _experts(256, 8, 512, shared_expert_intermediate_size=512),
    mlp=_qwen_mlp,
)
_GEMMA3 = Family(
    *("Gemma3", _sizes(262208, 2304, 9216, 26, 8, 4) | _GEMMA, _dense),
    _sliding_if(lambda config, layer: (layer + 1) % config.size("sliding_window_pattern", unset=6)),
    *(_WINDOWS, "1+w", "gemma qk-norm"),
)

FAMILIES: Mapping[str, Family] = {
    "llama": Family("Llama", _sizes(32000, 4096, 11008, 32, 32, None), _dense),
    "mistral": Family(
        *("Mistral", _sizes(32000, 4096, 14336, 32, 32, 8) | {"sliding_window": 4096}, _dense),
        *(_ALL_OR_NONE, _WINDOWS),
    ),
    "mixtral": Family(
        "Mixtral",
        _sizes(32000, 4096, 14336, 32, 32, 8) | _experts(8, 2, rms_norm_eps=1e-5),
        *(_mixtral_mlp, _ALL_OR_NONE),
    ),
    "qwen2": _QWEN2,
    "qwen2_moe": Family(
        "Qwen2Moe",
        _sizes(151936, 2048, 5632, 24, 16, 16)
        | _QWEN_WINDOW
        | _experts(60, 4, 1408, shared_expert_intermediate_size=5632, decoder_sparse_step=1),
        _qwen_mlp,
        _sliding_if(
            lambda c, n: _has_qwens_window(c) and not (n % 2 or _is_past_max_window_layers(c, n))
        ),
        _WINDOWS,
    ),
    "qwen3": replace(
        _QWEN2, stem="Qwen3", defaults={**_QWEN2.defaults, "head_dim": 128}, options="qk-norm"
    ),
    "qwen3_moe": Family(
        "Qwen3Moe",
        _sizes(151936, 2048, 6144, 24, 32, 4)
        | _experts(128, 8, 768, decoder_sparse_step=1, sliding_window=4096),
        *(_qwen_mlp, _sliding_if(_has_qwens_window)),
        options="qk-norm",
    ),
    "qwen3_next": Family(
        "Qwen3Next",
        _sizes(151936, 2048, 5632, 48, 16, 2)
        | _DELTA_NET
        | _experts(512, 10, 512, shared_expert_intermediate_size=512)
        | {"decoder_sparse_step": 1, "norm_topk_prob": True},
        *(_qwen_mlp, _hybrid, _HYBRID, "1+w", "qk-norm gated"),
    ),
    **dict.fromkeys(("qwen3_5", "qwen3_5_text"), _QWEN3_5),
    **dict.fromkeys(("qwen3_5_moe", "qwen3_5_moe_text"), _QWEN3_5_MOE),
    "deepseek_v3": Family(
        "DeepseekV3",
        _sizes(129280, 7168, 18432, 61, 128, 128)
        | _experts(256, 8, 2048, n_shared_experts=1, n_group=8, topk_group=4, norm_topk_prob=True)
        | {"routed_scaling_factor": 2.5, "first_k_dense_replace": 3, "rope_interleave": True}
        | {"kv_lora_rank": 512, "q_lora_rank": 1536, "v_head_dim": 128}
        | {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64},
        _deepseek_mlp,
        options="latent",
    ),
    "gpt_oss": Family(
        "GptOss",
        _sizes(201088, 2880, 2880, 36, 64, 8)
        | _experts(128, 4, swiglu_alpha=1.702, swiglu_limit=7.0)
        | {"head_dim": 64, "sliding_window": 128, "rms_norm_eps": 1e-5},
        *(_gpt_oss_mlp, _EVEN_LAYERS, _WINDOWS, "rounded once", "sinks"),
    ),
    "gemma2": Family(
        "Gemma2",
        _sizes(256000, 2304, 9216, 26, 8, 4)
        | _GEMMA
        | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0},
        *(_dense, _EVEN_LAYERS, _WINDOWS, "1+w", "gemma softcap"),
    ),
    **dict.fromkeys(("gemma3", "gemma3_text"), _GEMMA3),
}
