"""Build and damage checkpoints for the padding tests and benchmark."""

import json

from kernelproof.pad.header import byte_size, encode_header
from kernelproof.pad.proof.samples import (
    is_quantised,
    sample_config,
    save_tensors,
    weight_shapes,
    write_sample,
)
from kernelproof.pad.proof.shards import load_tensors

INDEX = "model.safetensors.index.json"
WIDE = {"hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320}
HYBRID_27B = sample_config(
    "qwen3.5",
    "mxfp4",
    **WIDE,
    num_hidden_layers=64,
    layer_types=(["linear_attention"] * 3 + ["full_attention"]) * 16,
    num_attention_heads=24,
    num_key_value_heads=4,
    head_dim=256,
    linear_num_key_heads=16,
    linear_num_value_heads=48,
    linear_key_head_dim=128,
    linear_value_head_dim=128,
)
DRAFTER_27B = sample_config(
    "drafter",
    "fp8-blocks",
    **WIDE,
    num_hidden_layers=5,
    num_attention_heads=32,
    num_key_value_heads=8,
)
DEEPSEEK_V3 = sample_config(
    "deepseek-v3",
    "fp8-blocks",
    hidden_size=7168,
    vocab_size=129280,
    num_hidden_layers=61,
    first_k_dense_replace=3,
    num_attention_heads=128,
    num_key_value_heads=128,
    q_lora_rank=1536,
    kv_lora_rank=512,
    intermediate_size=18432,
    moe_intermediate_size=2048,
    n_routed_experts=256,
    n_shared_experts=1,
)


def sample(folder, family="qwen2", storage="bf16", **overrides):
    return write_sample(folder, sample_config(family, storage, **overrides), storage)


def stored_shapes(config, storage):
    """(name, dtype, shape) of each tensor. Beside MXFP4 layers, MTP layers are FP8 per row."""
    for name, shape in weight_shapes(config):
        if not is_quantised(config, name, shape, storage):
            yield name, "BF16", shape
            continue
        *stack, rows, columns = shape
        module = name.removesuffix(".weight")
        if storage == "fp8-blocks":
            yield name, "F8_E4M3", shape
            yield f"{name}_scale_inv", "BF16", (*stack, -(-rows // 128), -(-columns // 128))
        elif storage in ("awq", "gptq"):
            groups = columns // config["quantization_config"]["group_size"]
            words = (columns, rows // 8) if storage == "awq" else (columns // 8, rows)
            yield f"{module}.qweight", "I32", words
            yield f"{module}.qzeros", "I32", (groups, rows // 8)
            yield f"{module}.scales", "F16", (groups, rows)
            yield from [(f"{module}.g_idx", "I32", (columns,))] * (storage == "gptq")
        elif stack:
            yield f"{name}_blocks", "U8", (*stack, rows, columns // 32, 16)
            yield f"{name}_scales", "U8", (*stack, rows, columns // 32)
        elif name.startswith("mtp."):
            yield name, "F8_E4M3", shape
            yield f"{name}_scale", "F32", (rows,)
        else:
            yield name, "U8", (rows, columns // 2)
            yield f"{name}_scale", "U8", (rows, columns // 32)


def hollow(folder, config, storage="bf16", shards=1):
    """A checkpoint of any size whose data is a hole in each file."""
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors, homes = list(stored_shapes(config, storage)), {}
    for i in range(shards):
        own = tensors[i * len(tensors) // shards : (i + 1) * len(tensors) // shards]
        name = f"model-{i + 1:05}-of-{shards:05}.safetensors" if shards > 1 else "model.safetensors"
        homes |= {tensor[0]: name for tensor in own}
        with (folder / name).open("wb") as file:
            start = file.write(encode_header(own, {}))
            file.truncate(start + sum(byte_size(dtype, shape) for _, dtype, shape in own))
    if shards > 1:
        (folder / INDEX).write_text(json.dumps({"weight_map": homes}))
    return folder


def shard(folder):
    """Split a single-file checkpoint into three shards and an index."""
    tensors = load_tensors(folder)
    (folder / "model.safetensors").unlink()
    homes = {name: f"model-{i % 3 + 1:05}-of-00003.safetensors" for i, name in enumerate(tensors)}
    for home in set(homes.values()):
        save_tensors(folder / home, {n: t for n, t in tensors.items() if homes[n] == home})
    parameters = sum(tensor.size for tensor in tensors.values())
    index = {"metadata": {"total_parameters": parameters}, "weight_map": homes}
    (folder / INDEX).write_text(json.dumps(index, indent=2))
    return folder


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes, indent=2))


def edit_tensors(folder, changes):
    """Add or replace tensors. None removes one."""
    tensors = load_tensors(folder) | changes
    save_tensors(folder / "model.safetensors", {n: t for n, t in tensors.items() if t is not None})


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
