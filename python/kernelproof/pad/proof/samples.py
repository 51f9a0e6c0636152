"""Small checkpoints with random weights, of every family and in every format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof.pad.files import dump_json
from kernelproof.pad.header import encode_header
from kernelproof.pad.proof.quantised import (
    FLOATS,
    SETTINGS,
    Config,
    Tensors,
    random_floats,
    random_matrix,
)
from kernelproof.pad.proof.shards import NUMPY_DTYPES

Shapes = dict[str, tuple[int, ...]]

FORMATS = (*FLOATS, *SETTINGS)
STACKED = "stacked_experts"  # a key of the samples' own
_PLAIN_ROTARY = {"rope_type": "default", "rope_theta": 10_000.0}
_FULL_ATTENTION = {"layer_types": ["full_attention"], "head_dim": 64}
_ROUTED = {"num_experts_per_tok": 2, "norm_topk_prob": True, "rope_parameters": _PLAIN_ROTARY}
_HYBRID = {
    "head_dim": 64,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "mtp_num_hidden_layers": 1,
}
_QWEN_EXPERTS = _ROUTED | {"num_experts": 3}
_HYBRID_EXPERTS = _HYBRID | _QWEN_EXPERTS | {"shared_expert_intermediate_size": 160}
_DEEPSEEK_EXPERTS = _ROUTED | {
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "n_routed_experts": 3,
    "n_shared_experts": 2,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 1.0,
    "num_nextn_predict_layers": 1,
}
FAMILIES: dict[str, Config] = {
    "llama": {"model_type": "llama"},
    "llama-biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "mistral": {"model_type": "mistral"},
    "mixtral": _ROUTED | {"model_type": "mixtral", "num_local_experts": 3},
    "phi3": {"model_type": "phi3", "pad_token_id": None},
    "gemma3": _FULL_ATTENTION
    | {
        "model_type": "gemma3_text",
        "query_pre_attn_scalar": 48,
        "rope_parameters": dict.fromkeys(["full_attention", "sliding_attention"], _PLAIN_ROTARY),
        "tie_word_embeddings": False,
    },
    "gpt-oss": _FULL_ATTENTION
    | _ROUTED
    | {"model_type": "gpt_oss", "attention_bias": True, "num_local_experts": 3, STACKED: True},
    "deepseek-v3": _DEEPSEEK_EXPERTS
    | {
        "model_type": "deepseek_v3",
        "num_attention_heads": 5,
        "num_key_value_heads": 5,
        "q_lora_rank": 64,
        "kv_lora_rank": 32,
        "qk_nope_head_dim": 32,
        "qk_rope_head_dim": 16,
        "v_head_dim": 64,
        "rope_interleave": False,
    },
    "glm4.5": _DEEPSEEK_EXPERTS
    | {"model_type": "glm4_moe", "head_dim": 64, "attention_bias": True, "use_qk_norm": True},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 64},
    "qwen3-moe": _QWEN_EXPERTS | {"model_type": "qwen3_moe", "head_dim": 64},
    "qwen3.5": _HYBRID | {"model_type": "qwen3_5_text"},
    "qwen3.5-moe": _HYBRID_EXPERTS | {"model_type": "qwen3_5_moe_text", STACKED: True},
    "qwen3-next": _HYBRID_EXPERTS | {"model_type": "qwen3_next"},
    "drafter": {"model_type": "qwen3", "architectures": ["DFlash2DraftModel"], "head_dim": 64},
}
# Too few rows to fill a word or a block, or too sensitive: checkpoints leave these unquantised.
_ROUTERS = ("gate", "router", "shared_expert_gate", "eh_proj", "head", "embed_tokens")
_GATES = ("in_proj_a", "in_proj_b", "in_proj_ba")


def sample_config(family: str, storage: str, **overrides: Any) -> Config:
    # No number of ranks that is proved can take these as they are, and all end in an FP8 block.
    is_ungrouped = storage in FLOATS or storage.startswith("fp8") or storage == "ct-int8"
    if family == "gpt-oss":  # its experts are MXFP4 or floats
        is_ungrouped = storage != "mxfp4"
    mlp, expert = (211, 101) if is_ungrouped else (208, 80) if "nvfp4" in storage else (224, 96)
    config = {
        "hidden_size": 192,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "intermediate_size": mlp,
        "num_hidden_layers": 1,
        "vocab_size": 48,
        "rms_norm_eps": 1e-6,
        **FAMILIES[family],
    }
    if config.keys() & {"num_experts", "n_routed_experts"}:
        config["moe_intermediate_size"] = expert
    if storage == "fp8-blocks":  # as in real models, a head is a whole block
        if family == "deepseek-v3":
            config |= {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
        else:
            config["head_dim"] = 128
        if "linear_key_head_dim" in config:
            config |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
        if family in ("phi3", "qwen3.5-moe"):  # and no block is part gate, part up projection
            config["intermediate_size" if family == "phi3" else "moe_intermediate_size"] = 128
    if storage in SETTINGS:
        config["quantization_config"] = SETTINGS[storage]
    if config.get(STACKED) and family != "gpt-oss" and storage not in (*FLOATS, "fp8-blocks"):
        config[STACKED] = False  # quantisers take the stack apart
    return config | overrides


def write_sample(folder: Path, config: Config, storage: str, seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    tensors: Tensors = {}
    for name, shape in weight_shapes(config):
        if is_quantised(config, name, shape, storage):
            tensors |= random_matrix(name, shape, storage, config["quantization_config"], rng)
        else:
            floats = random_floats(shape, FLOATS.get(storage, "BF16"), rng)
            is_transposed = config["model_type"] == "gpt_oss" and len(shape) == 3
            tensors[name] = floats.swapaxes(1, 2) if is_transposed else floats
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(dump_json(config))
    save_tensors(folder / "model.safetensors", tensors)
    return folder


def is_quantised(config: Config, name: str, shape: tuple[int, ...], storage: str) -> bool:
    label = name.removesuffix(".weight").rpartition(".")[2]
    if storage in FLOATS or "layers." not in name or label in _ROUTERS or name.endswith("_bias"):
        return False
    if config.get("quantization_config", {}).get("quant_method") == "mxfp4":
        return len(shape) == 3  # as gpt-oss comes: only its experts
    if len(shape) == 3 and label != "conv1d":
        return storage == ("mxfp4" if config["model_type"] == "gpt_oss" else "fp8-blocks")
    return len(shape) == 2 and (label not in _GATES or storage in ("mxfp4", "fp8-rows"))


def save_tensors(path: Path, tensors: Tensors) -> None:
    names = {dtype: name for name, dtype in NUMPY_DTYPES.items()}
    entries = [(name, names[array.dtype], array.shape) for name, array in tensors.items()]
    with path.open("wb") as file:
        file.write(encode_header(entries, {"format": "pt"}))
        file.writelines(array.tobytes() for array in tensors.values())


def weight_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each tensor's name and shape before quantisation, outputs first."""
    hidden, drafter = config["hidden_size"], "DFlash2DraftModel" in config.get("architectures", ())
    prefix, table = "" if drafter else "model.", (config["vocab_size"], hidden)
    kinds = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
    layers = {f"{prefix}layers.{i}": kind for i, kind in enumerate(kinds)}
    yield f"{prefix}norm.weight", (hidden,)
    if drafter:
        yield "fc.weight", (hidden, 2 * hidden)
        yield "hidden_norm.weight", (hidden,)
    else:
        yield "model.embed_tokens.weight", table
        yield "lm_head.weight", table
    if config.get("mtp_num_hidden_layers"):
        layers["mtp.layers.0"] = "full_attention"
        yield "mtp.fc.weight", (hidden, 2 * hidden)
        yield "mtp.norm.weight", (hidden,)
    if config.get("num_nextn_predict_layers"):
        layers[mtp := f"model.layers.{len(kinds)}"] = "full_attention"
        yield f"{mtp}.eh_proj.weight", (hidden, 2 * hidden)
        yield f"{mtp}.shared_head.norm.weight", (hidden,)
        yield f"{mtp}.shared_head.head.weight", table

    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] * (config["model_type"] == "gemma3_text")
    for number, (layer, kind) in enumerate(layers.items()):
        is_routed = "num_experts_per_tok" in config and number >= config.get(
            "first_k_dense_replace", 0
        )
        shapes = {
            **{f"{name}_layernorm.weight": (hidden,) for name in norms},
            **(_linear_attention(config) if kind == "linear_attention" else _attention(config)),
            **(_experts(config) if is_routed else _mlp(config, "mlp", config["intermediate_size"])),
        }
        yield from ((f"{layer}.{name}", shape) for name, shape in shapes.items())


def _projections(block: str, shapes: Shapes, biased: bool = False) -> Shapes:
    biases = {f"{block}.{name}.bias": shape[:1] for name, shape in shapes.items() if biased}
    return {**{f"{block}.{name}.weight": shape for name, shape in shapes.items()}, **biases}


def _attention(config: Config) -> Shapes:
    kind, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    if kind == "deepseek_v3":
        return _latent_attention(config)
    width = config.get("head_dim") or hidden // heads
    query = heads * width * (2 if "linear_num_key_heads" in config else 1)
    kv, biased = config["num_key_value_heads"] * width, config.get("attention_bias", False)
    inputs: Shapes = {"q_proj": (query, hidden), "k_proj": (kv, hidden), "v_proj": (kv, hidden)}
    if kind == "phi3":
        inputs = {"qkv_proj": (query + 2 * kv, hidden)}
    shapes = _projections("self_attn", inputs, biased or kind == "qwen2")
    output: Shapes = {"o_proj": (hidden, heads * width)}
    shapes |= _projections("self_attn", output, biased and kind != "glm4_moe")
    if kind.startswith(("qwen3", "gemma3")) or config.get("use_qk_norm"):
        shapes |= {"self_attn.q_norm.weight": (width,), "self_attn.k_norm.weight": (width,)}
    return shapes | ({"self_attn.sinks": (heads,)} if kind == "gpt_oss" else {})


def _latent_attention(config: Config) -> Shapes:
    hidden, heads, low = config["hidden_size"], config["num_attention_heads"], config["q_lora_rank"]
    plain, rotary, value = (config[f"{name}_head_dim"] for name in ("qk_nope", "qk_rope", "v"))
    latent, query = config["kv_lora_rank"], heads * (plain + rotary)
    shapes: Shapes = {
        "kv_a_proj_with_mqa": (latent + rotary, hidden),
        "kv_a_layernorm": (latent,),
        "kv_b_proj": (heads * (plain + value), latent),
        "o_proj": (hidden, heads * value),
    }
    if low:
        shapes |= {"q_a_proj": (low, hidden), "q_a_layernorm": (low,), "q_b_proj": (query, low)}
    else:
        shapes["q_proj"] = (query, hidden)
    return _projections("self_attn", shapes)


def _linear_attention(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    qkv = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    rows = {"qkv": qkv, "z": values, "a": heads, "b": heads}
    if config["model_type"] == "qwen3_next":
        rows = {"qkvz": qkv + values, "ba": 2 * heads}
    matrices: Shapes = {f"in_proj_{name}": (size, hidden) for name, size in rows.items()}
    return _projections("linear_attn", matrices | {"out_proj": (hidden, values)}) | {
        "linear_attn.conv1d.weight": (qkv, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (heads,),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
    }


def _mlp(config: Config, block: str, width: int) -> Shapes:
    up, down = (width, config["hidden_size"]), (config["hidden_size"], width)
    layouts: dict[str, Shapes] = {
        "mixtral": {"w1": up, "w3": up, "w2": down},
        "phi3": {"gate_up_proj": (2 * width, up[1]), "down_proj": down},
    }
    usual: Shapes = {"gate_proj": up, "up_proj": up, "down_proj": down}
    matrices = layouts.get(config["model_type"], usual)
    return _projections(block, matrices, config.get("mlp_bias", False))


def _experts(config: Config) -> Shapes:
    kind, hidden, is_stacked = config["model_type"], config["hidden_size"], config.get(STACKED)
    count = (
        config.get("num_experts") or config.get("n_routed_experts") or config["num_local_experts"]
    )
    width = config.get("moe_intermediate_size") or config["intermediate_size"]
    block = "block_sparse_moe" if kind == "mixtral" and not is_stacked else "mlp"
    router = "router" if kind == "gpt_oss" else "gate"
    shapes = _projections(block, {router: (count, hidden)}, biased=kind == "gpt_oss")
    if is_stacked:
        for name, shape in (("gate_up_proj", (2 * width, hidden)), ("down_proj", (hidden, width))):
            shapes[f"mlp.experts.{name}"] = (count, *shape)
            if kind == "gpt_oss":
                shapes[f"mlp.experts.{name}_bias"] = (count, shape[0])
    else:
        for expert in range(count):
            shapes |= _mlp(config, f"{block}.experts.{expert}", width)
    if "n_routed_experts" in config:
        shapes["mlp.gate.e_score_correction_bias"] = (count,)
    if shared := config.get("n_shared_experts"):
        shapes |= _mlp(config, "mlp.shared_experts", shared * width)
    if shared := config.get("shared_expert_intermediate_size"):
        shapes |= _mlp(config, "mlp.shared_expert", shared)
        shapes["mlp.shared_expert_gate.weight"] = (1, hidden)
    return shapes
