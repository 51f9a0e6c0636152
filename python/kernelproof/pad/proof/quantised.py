"""Random weights as each format stores them.

Scales and zero points differ from entry to entry, so one that lands on the wrong weights shows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelproof.pad.proof.shards import NUMPY_DTYPES

Config = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

GROUP = 32


def _compressed(layout: str, **weights: Any) -> Config:
    scheme = {"type": "int", "symmetric": True, "strategy": "group", "group_size": GROUP} | weights
    group = {"targets": ["Linear"], "weights": scheme, "format": layout}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
    }


_GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": True, "desc_act": False}
_BYTES_PER_ROW: Config = {"num_bits": 8, "strategy": "channel", "group_size": None}
FLOATS = {"fp32": "F32", "fp16": "F16", "bf16": "BF16"}
# Each format's quantization_config. Those of compressed-tensors start with "ct".
SETTINGS: dict[str, Config] = {
    "fp8-tensor": {"quant_method": "fp8"},
    "fp8-rows": _compressed("float-quantized", type="float", **_BYTES_PER_ROW),
    "fp8-blocks": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    "mxfp4": {"quant_method": "quark"},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "awq": {"quant_method": "awq", "bits": 4, "group_size": GROUP, "zero_point": True},
    "gptq": _GPTQ,
    "gptq-act-order": _GPTQ | {"sym": False, "desc_act": True},
    "gptq-v2-rows": _GPTQ | {"bits": 8, "group_size": -1, "checkpoint_format": "gptq_v2"},
    "ct-int4": _compressed("pack-quantized", num_bits=4),
    "ct-int4-zeros": _compressed("pack-quantized", num_bits=4, symmetric=False),
    "ct-int8": _compressed("int-quantized", **_BYTES_PER_ROW),
    "ct-nvfp4": _compressed(
        "nvfp4-pack-quantized", num_bits=4, type="float", strategy="tensor_group", group_size=16
    ),
}


def random_floats(shape: tuple[int, ...], dtype: str, rng: np.random.Generator) -> NDArray[Any]:
    size = shape[-1] ** -0.5 if len(shape) > 1 else 0.5
    return (rng.standard_normal(shape, np.float32) * size).astype(NUMPY_DTYPES[dtype])


def random_matrix(
    name: str, shape: tuple[int, ...], storage: str, settings: Config, rng: np.random.Generator
) -> Tensors:
    """`name` is the unquantised weight's. Only FP8 blocks and MXFP4 can be stacked."""
    *stack, rows, columns = shape

    def scales(*sizes: int, spread: float = 1, dtype: str = "F32") -> NDArray[Any]:
        values = rng.uniform(0.5, 1.5, sizes) * columns**-0.5 / spread
        return np.asarray(values).astype(NUMPY_DTYPES[dtype])

    if storage.startswith("fp8"):
        suffix, sizes = {
            "fp8-tensor": ("_scale", ()),
            "fp8-rows": ("_scale", (rows,) if rng.integers(2) else (rows, 1)),
            "fp8-blocks": ("_scale_inv", (*stack, -(-rows // 128), -(-columns // 128))),
        }[storage]
        values = rng.standard_normal(shape, np.float32).astype(NUMPY_DTYPES["F8_E4M3"])
        return {name: values, name + suffix: scales(*sizes)}
    if storage == "ct-int8":
        codes = rng.integers(-127, 128, shape, np.int8)
        return {name: codes, f"{name}_scale": scales(rows, 1, spread=64)}
    if storage.endswith("fp4"):
        return _fp4(name, shape, storage, rng)

    scheme = settings.get("config_groups", {}).get("group_0", {}).get("weights", settings)
    bits, group = scheme.get("bits") or scheme["num_bits"], scheme["group_size"]
    group = group if group and group > 0 else columns
    middle, groups = 2 ** (bits - 1), -(-columns // group)
    codes = rng.integers(1, 2 * middle, shape)
    symmetric = scheme.get("sym") or scheme.get("symmetric")
    zeros = middle + rng.integers(-2, 3, (rows, groups)) * (not symmetric)
    scale = scales(rows, groups, spread=middle / 2, dtype="F16")
    index = (np.arange(columns) // group).astype(np.int32)
    if act_order := scheme.get("desc_act") or scheme.get("actorder") == "group":
        index = rng.permutation(index)

    if storage.startswith("ct"):
        parts = {"packed": _pack(codes, bits), "scale": scale, "shape": np.array(shape, np.int64)}
        parts |= {} if symmetric else {"zero_point": _pack(zeros.T, bits).T}
        parts |= {"g_idx": index} if act_order else {}
        return {f"{name}_{part}": tensor for part, tensor in parts.items()}
    if storage == "awq":  # the order within a word does not matter to random codes
        parts = {"qweight": _pack(codes.T, bits), "qzeros": _pack(zeros.T, bits)}
    else:
        zeros -= settings.get("checkpoint_format") != "gptq_v2"
        parts = {"qweight": _pack(codes, bits).T, "qzeros": _pack(zeros.T, bits), "g_idx": index}
    module = name.removesuffix(".weight")
    return {f"{module}.{part}": tensor for part, tensor in (parts | {"scales": scale.T}).items()}


def _fp4(name: str, shape: tuple[int, ...], storage: str, rng: np.random.Generator) -> Tensors:
    *rows, columns = shape
    packed, size = rng.integers(0, 256, (*rows, columns // 2), np.uint8), columns**-0.5
    if storage == "mxfp4":
        exponents = 125 + round(np.log2(size)) + rng.integers(0, 2, (*rows, columns // 32))
        if len(shape) == 3:
            blocks = packed.reshape(*rows, -1, 16)
            return {f"{name}_blocks": blocks, f"{name}_scales": exponents.astype(np.uint8)}
        return {name: packed, f"{name}_scale": exponents.astype(np.uint8)}

    scales = rng.uniform(64, 192, (*rows, columns // 16)).astype(NUMPY_DTYPES["F8_E4M3"])
    overall = np.array(size / 400, np.float32)
    if storage == "nvfp4":
        return {name: packed, f"{name}_scale": scales, f"{name}_scale_2": overall}
    inverse = np.array([1 / overall], np.float32)
    return {f"{name}_packed": packed, f"{name}_scale": scales, f"{name}_global_scale": inverse}


def _pack(codes: NDArray[Any], bits: int) -> NDArray[np.int32]:
    """Along the last axis, lowest bits first."""
    words = codes.reshape(len(codes), -1, 32 // bits) << np.arange(0, 32, bits)
    return np.asarray(words.sum(-1).astype(np.uint32).view(np.int32))
