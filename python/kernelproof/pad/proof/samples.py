"""Small checkpoints with random weights, of every family and in every format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelproof.pad.files import dump_json
from kernelproof.pad.header import encode_header
from kernelproof.pad.proof.shards import NUMPY_DTYPES

Config = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

_FLOATS = {"fp32": "F32", "fp16": "F16", "bf16": "BF16"}
_QUANTISED: dict[str, Config] = {
    "fp8-tensor": {"quant_method": "fp8"},
    "fp8-rows": {"quant_method": "compressed-tensors"},
    "fp8-blocks": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "mxfp4": {"quant_method": "quark"},
}
FORMATS = (*_FLOATS, *_QUANTISED)
FAMILIES: dict[str, Config] = {
    "llama": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "mistral": {"model_type": "mistral"},
    "qwen2": {"model_type": "qwen2"},
    "qwen3": {"model_type": "qwen3", "head_dim": 64},
    "qwen3.5": {
        "model_type": "qwen3_5_text",
        "head_dim": 64,
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 32,
        "linear_conv_kernel_dim": 4,
        "mtp_num_hidden_layers": 1,
    },
    "drafter": {"model_type": "qwen3", "architectures": ["DFlash2DraftModel"], "head_dim": 64},
}


def sample_config(family: str, storage: str, **overrides: Any) -> Config:
    config = {
        "hidden_size": 192,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        # No number of ranks that is proved divides these, and both end inside an FP8 block.
        "intermediate_size": 224 if storage == "mxfp4" else 211,
        "num_hidden_layers": 1,
        "vocab_size": 48,
        "rms_norm_eps": 1e-6,
        **FAMILIES[family],
    }
    if storage == "fp8-blocks":  # as in real models, a head is a whole block
        config["head_dim"] = 128
        if "layer_types" in config:
            config |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    if storage in _QUANTISED:
        config["quantization_config"] = _QUANTISED[storage]
    return config | overrides


def write_sample(folder: Path, config: Config, storage: str, seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    tensors: Tensors = {}
    for name, shape in weight_shapes(config):
        tensors |= _random(name, shape, storage, rng)
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(dump_json(config))
    save_tensors(folder / "model.safetensors", tensors)
    return folder


def save_tensors(path: Path, tensors: Tensors) -> None:
    names = {dtype: name for name, dtype in NUMPY_DTYPES.items()}
    entries = [(name, names[array.dtype], array.shape) for name, array in tensors.items()]
    with path.open("wb") as file:
        file.write(encode_header(entries, {"format": "pt"}))
        file.writelines(array.tobytes() for array in tensors.values())


def weight_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each tensor's name and shape before quantisation."""
    hidden, drafter = config["hidden_size"], "DFlash2DraftModel" in config.get("architectures", ())
    prefix = "" if drafter else "model."
    kinds = config.get("layer_types") or ["full_attention"] * config["num_hidden_layers"]
    layers = {f"{prefix}layers.{i}": kind for i, kind in enumerate(kinds)}
    yield f"{prefix}norm.weight", (hidden,)
    if drafter:
        yield "fc.weight", (hidden, 2 * hidden)
        yield "hidden_norm.weight", (hidden,)
    else:
        yield "model.embed_tokens.weight", (config["vocab_size"], hidden)
        yield "lm_head.weight", (config["vocab_size"], hidden)
    if config.get("mtp_num_hidden_layers"):
        layers["mtp.layers.0"] = "full_attention"
        yield "mtp.fc.weight", (hidden, 2 * hidden)
        yield "mtp.norm.weight", (hidden,)

    for layer, kind in layers.items():
        mixer = _attention(config) if kind == "full_attention" else _linear_attention(config)
        shapes = {
            "input_layernorm.weight": (hidden,),
            "post_attention_layernorm.weight": (hidden,),
            **mixer,
            **_mlp(config),
        }
        yield from ((f"{layer}.{name}", shape) for name, shape in shapes.items())


def _projections(
    block: str, shapes: dict[str, tuple[int, int]], biased: bool = False
) -> dict[str, tuple[int, ...]]:
    biases = {f"{block}.{name}.bias": shape[:1] for name, shape in shapes.items() if biased}
    return {**{f"{block}.{name}.weight": shape for name, shape in shapes.items()}, **biases}


def _attention(config: Config) -> dict[str, tuple[int, ...]]:
    kind, hidden, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    width = config.get("head_dim") or hidden // heads
    query = (heads * width * (2 if kind == "qwen3_5_text" else 1), hidden)
    kv = (config["num_key_value_heads"] * width, hidden)
    biased = config.get("attention_bias", False)
    inputs = {"q_proj": query, "k_proj": kv, "v_proj": kv}
    shapes = _projections("self_attn", inputs, biased or kind == "qwen2")
    shapes |= _projections("self_attn", {"o_proj": (hidden, heads * width)}, biased)
    if kind.startswith("qwen3"):
        shapes |= {"self_attn.q_norm.weight": (width,), "self_attn.k_norm.weight": (width,)}
    return shapes


def _linear_attention(config: Config) -> dict[str, tuple[int, ...]]:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    qkv = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    matrices = {
        "in_proj_qkv": (qkv, hidden),
        "in_proj_z": (values, hidden),
        "in_proj_a": (heads, hidden),
        "in_proj_b": (heads, hidden),
        "out_proj": (hidden, values),
    }
    return _projections("linear_attn", matrices) | {
        "linear_attn.conv1d.weight": (qkv, 1, config["linear_conv_kernel_dim"]),
        "linear_attn.A_log": (heads,),
        "linear_attn.dt_bias": (heads,),
        "linear_attn.norm.weight": (config["linear_value_head_dim"],),
    }


def _mlp(config: Config) -> dict[str, tuple[int, ...]]:
    up = (config["intermediate_size"], config["hidden_size"])
    matrices = {"gate_proj": up, "up_proj": up, "down_proj": (up[1], up[0])}
    return _projections("mlp", matrices, config.get("mlp_bias", False))


def _random(name: str, shape: tuple[int, ...], storage: str, rng: np.random.Generator) -> Tensors:
    """Scales differ from entry to entry, so one that lands on the wrong weights shows."""
    values = rng.standard_normal(shape, np.float32)
    size = shape[-1] ** -0.5 if len(shape) > 1 else 0.5
    # A few heads' gates fill no block, so block-quantised checkpoints leave them unquantised.
    gates = storage == "fp8-blocks" and name.endswith(("in_proj_a.weight", "in_proj_b.weight"))
    if storage in _FLOATS or len(shape) != 2 or "layers." not in name or gates:
        return {name: (values * size).astype(NUMPY_DTYPES[_FLOATS.get(storage, "BF16")])}

    rows, columns = shape
    if storage == "mxfp4":
        exponents = 125 + round(np.log2(size)) + rng.integers(0, 2, (rows, columns // 32))
        return {
            name: rng.integers(0, 256, (rows, columns // 2), np.uint8),
            f"{name}_scale": exponents.astype(np.uint8),
        }
    suffix, scale_shape = {
        "fp8-tensor": ("_scale", ()),
        "fp8-rows": ("_scale", (rows,) if rng.integers(2) else (rows, 1)),
        "fp8-blocks": ("_scale_inv", (-(-rows // 128), -(-columns // 128))),
    }[storage]
    return {
        name: values.astype(NUMPY_DTYPES["F8_E4M3"]),
        name + suffix: np.asarray(size * rng.uniform(0.5, 1.5, scale_shape), np.float32),
    }
