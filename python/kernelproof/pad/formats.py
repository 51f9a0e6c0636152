"""How a weight matrix is stored: its tensors, its blocks, and what a dummy entry holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernelproof.errors import UsageError
from kernelproof.pad.geometry import ceil_div
from kernelproof.pad.header import Tensor
from kernelproof.pad.rules import COLUMNS

FLOATS = {"F32": "fp32", "F16": "fp16", "BF16": "bf16"}
SCALES = ("weight_scale", "weight_scale_inv")
SUPPORTED = "fp32, fp16, bf16, FP8 (E4M3 per tensor, row or block) and MXFP4"
DISAGREES = "config.json disagrees with the tensors"
# These methods can store the formats above. The tensors then show whether they did.
_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "quark", "mxfp4")
_E8M0_ONE, _E8M0_SMALLEST = 0x7F, 0x00

# How many rows and columns of the matrix one stored entry covers. WHOLE: all of them, however many.
Grain = tuple[int, int]
WHOLE = 0


@dataclass(frozen=True)
class Format:
    name: str
    weight: Grain = (1, 1)
    scale: Grain | None = None
    shard_multiple: tuple[int, int] = (1, 1)  # of each rank's rows, or columns

    def block(self, dim: int) -> int:
        """Entries that share a scale along `dim` can only move together."""
        return max(self.scale[dim], 1) if self.scale else 1


FP8_TENSOR = Format("FP8 per tensor", scale=(WHOLE, WHOLE))
FP8_ROWS = Format("FP8 per row", scale=(1, WHOLE))
# The blocks are 32 wide, and the kernels take two at a time.
MXFP4 = Format("MXFP4", weight=(1, 2), scale=(1, 32), shard_multiple=(1, 64))


def fp8_blocks(block: tuple[int, int]) -> Format:
    return Format(f"FP8 per {block[0]}x{block[1]} block", scale=block, shard_multiple=block)


def fp8_block(quantization: Any) -> tuple[int, int]:
    """Check a quantization_config, and give the block size that any block scales must have."""
    if not quantization:
        return (128, 128)
    method = quantization.get("quant_method") if isinstance(quantization, dict) else quantization
    if not isinstance(quantization, dict) or method not in _METHODS:
        raise UsageError(f"unknown quantisation {method!r}. The formats are {SUPPORTED}")
    match quantization:
        case {"weight_block_size": block} if block is not None:
            pass
        case {"config_groups": {"group_0": {"weights": {"block_structure": list(block)}}}}:
            pass
        case _:
            block = [128, 128]
    match block:
        case [int(rows), int(columns)] if rows > 0 and columns > 0:
            return (rows, columns)
    raise UsageError(f"the quantisation's block size must be two whole numbers, not {block!r}")


def format_of(
    parts: Mapping[str, Tensor], shape: tuple[int, ...], block: tuple[int, int]
) -> Format:
    """The format in which `parts`, by their last name, store a weight that has this shape."""
    weight = parts["weight"]
    scales = [parts[name] for name in SCALES if name in parts]
    if weight.dtype in FLOATS and not scales:
        _check_shape(weight, shape)
        return Format(FLOATS[weight.dtype])

    if len(scales) == 1 and len(shape) == 2:
        scale, (rows, columns) = scales[0], shape
        if weight.dtype == scale.dtype == "U8" and columns % 32 == 0:
            _check_shape(weight, (rows, columns // 2))
            if scale.shape == (rows, columns // 32):
                return MXFP4
        if weight.dtype == "F8_E4M3" and scale.dtype in FLOATS:
            _check_shape(weight, shape)
            if scale.shape == (ceil_div(rows, block[0]), ceil_div(columns, block[1])):
                return fp8_blocks(block)
            if "weight_scale" in parts and scale.shape in ((rows,), (rows, 1)):
                return FP8_ROWS
            if is_scalar(scale):
                return FP8_TENSOR

    scaled_by = " and ".join(map(str, scales)) or "no scale"
    raise UsageError(
        f"unknown quantisation: {weight} with {scaled_by}, for a weight of {list(shape)}. "
        f"The formats are {SUPPORTED}"
    )


def is_scalar(tensor: Tensor) -> bool:
    return math.prod(tensor.shape) == 1


def fill_value(name: str, holds_exponents: bool, dim: int) -> float:
    """What a tensor's dummy entries hold: weights are 0, under a scale that is finite and not 0."""
    if not name.endswith(SCALES):
        return 0
    if not holds_exponents:
        return 1.0
    # Some kernels rescale a row to its largest exponent, which a dummy column must not raise.
    return _E8M0_SMALLEST if dim == COLUMNS else _E8M0_ONE


def _check_shape(tensor: Tensor, expected: tuple[int, ...]) -> None:
    if tensor.shape != expected:
        raise UsageError(f"{DISAGREES}: it implies {list(expected)} for {tensor}")
