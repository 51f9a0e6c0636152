"""Decode a checkpoint's weights, and give a rank its part of each, as a loader does."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernelproof.pad.header import read_header

NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    "F32": np.dtype(np.float32),
    "F16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "U8": np.dtype(np.uint8),
    "I8": np.dtype(np.int8),
    "I32": np.dtype(np.int32),
    "I64": np.dtype(np.int64),
}
Array = NDArray[np.float64]
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)  # the output that each nibble of a word belongs to

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_FP4_VALUES = np.concatenate([_E2M1, -_E2M1])
_FP8_BLOCK = 128
_KERNEL_TILE = 64


class LoadError(Exception):
    """An engine would refuse the checkpoint."""


class Share(NamedTuple):
    """Number `piece` of `pieces` of a stretch of an axis."""

    size: int
    piece: int
    pieces: int


class Matrix(NamedTuple):
    values: Array  # [outputs, inputs], after the expert where they are stacked
    blocks: tuple[int, int] = (1, 1)  # loaders cut rows and columns only at multiples of these


def load_tensors(folder: Path) -> dict[str, NDArray[Any]]:
    tensors = {}
    for path in folder.glob("*.safetensors"):
        data = path.read_bytes()
        for tensor in read_header(path).tensors:
            raw = data[tensor.offset : tensor.offset + tensor.nbytes]
            flat = np.frombuffer(raw, NUMPY_DTYPES[tensor.dtype])
            tensors[tensor.name] = flat.reshape(tensor.shape)
    return tensors


class Weights:
    """By the names that they have when unquantised."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._stored = load_tensors(folder)
        self._settings = config.get("quantization_config", {})
        self._transposed_experts = config["model_type"] == "gpt_oss"
        self.decoded: dict[str, Matrix] = {}  # all that were asked for

    def __contains__(self, name: str) -> bool:
        spellings = (name, f"{name}_packed", f"{name}_blocks", name.replace(".weight", ".qweight"))
        return any(each in self._stored for each in spellings)

    def whole(self, name: str) -> Array:
        if name not in self.decoded:
            self.decoded[name] = self._decode(name)
        return self.decoded[name].values

    def shard(self, name: str, shares: Sequence[Share], axis: int = 0, expert: int = -1) -> Array:
        """`shares` make up the axis. With `expert`, it is an axis of that one in a stack."""
        values = self.whole(name) if expert < 0 else self.whole(name)[expert]
        if values.shape[axis] != (expected := sum(share.size for share in shares)):
            raise LoadError(
                f"{name} is {list(values.shape)}: the config implies {expected} on axis {axis}"
            )
        block, parts, start = self.decoded[name].blocks[axis], [], 0
        for size, piece, pieces in shares:
            if pieces > 1 and (size % (pieces * block) or start % block):
                raise LoadError(f"{name}: {size} is not {pieces} whole multiples of {block}")
            first = start + piece * size // pieces
            parts.append(values.take(np.arange(first, first + size // pieces), axis))
            start += size
        return np.concatenate(parts, axis)

    def _decode(self, name: str) -> Matrix:
        stored, module = self._stored, name.removesuffix(".weight")
        if f"{module}.qweight" in stored:
            is_awq = self._settings["quant_method"] == "awq"
            return self._awq(module) if is_awq else self._gptq(module)
        if f"{name}_blocks" in stored:
            packed = stored[f"{name}_blocks"]
            return _mxfp4(name, packed.reshape(*packed.shape[:-2], -1), stored[f"{name}_scales"])

        weight = stored.get(name, stored.get(f"{name}_packed"))
        assert weight is not None, name
        scale = stored.get(f"{name}_scale", stored.get(f"{name}_scale_inv"))
        if scale is None:
            is_transposed = self._transposed_experts and weight.ndim == 3
            return Matrix((weight.swapaxes(1, 2) if is_transposed else weight).astype(np.float64))
        if weight.dtype == np.int32:
            return self._packed_integers(name)
        if scale.dtype == np.uint8:
            return _mxfp4(name, weight, scale)
        if weight.dtype == np.uint8:
            values = _times(name, _fp4(weight), scale, (1, 16))
            if f"{name}_scale_2" in stored:
                return Matrix(values * stored[f"{name}_scale_2"].astype(np.float64), (1, 16))
            return Matrix(values / stored[f"{name}_global_scale"].astype(np.float64), (1, 16))

        values = weight.astype(np.float64)
        if f"{name}_scale_inv" in stored:
            blocks = (_FP8_BLOCK, _FP8_BLOCK)
            return Matrix(_times(name, values, scale, blocks), blocks)
        if scale.ndim == 0:
            return Matrix(values * float(scale))
        return Matrix(_times(name, values, scale.reshape(-1, 1), (1, values.shape[1])))

    def _awq(self, module: str) -> Matrix:
        def unpacked(part: str) -> NDArray[np.int64]:
            nibbles = _unpack(self._stored[f"{module}.{part}"], 4)
            ordered = nibbles.reshape(len(nibbles), -1, 8)[..., np.argsort(AWQ_ORDER)]
            return ordered.reshape(nibbles.shape).T

        scales, group = self._stored[f"{module}.scales"].T, self._settings["group_size"]
        return _grouped(module, unpacked("qweight"), unpacked("qzeros"), scales, group, None, 8)

    def _gptq(self, module: str) -> Matrix:
        settings, stored = self._settings, self._stored
        bits, index = settings["bits"], stored[f"{module}.g_idx"]
        codes = _unpack(stored[f"{module}.qweight"].T, bits)
        zeros = _unpack(stored[f"{module}.qzeros"], bits).T
        zeros = zeros + (settings.get("checkpoint_format") != "gptq_v2")
        if settings["sym"] and (zeros != 2 ** (bits - 1)).any():
            raise LoadError(f"{module}: symmetric kernels would take another zero point")
        scales, group = stored[f"{module}.scales"].T, settings["group_size"]
        matrix = _grouped(module, codes, zeros, scales, group, index, 32 // bits)
        if not settings["desc_act"] and (np.diff(index) < 0).any():
            raise LoadError(f"{module}: without desc_act, engines take the groups in order")
        return matrix

    def _packed_integers(self, name: str) -> Matrix:
        scheme, stored = self._settings["config_groups"]["group_0"]["weights"], self._stored
        bits, scales = scheme["num_bits"], stored[f"{name}_scale"]
        codes = _unpack(stored[f"{name}_packed"], bits)
        if (said := stored[f"{name}_shape"].tolist()) != list(codes.shape):
            raise LoadError(f"{name}_shape says {said} of a weight of {list(codes.shape)}")
        zeros, rows = np.full(scales.shape, 2 ** (bits - 1)), 1
        if not scheme["symmetric"]:
            zeros, rows = _unpack(stored[f"{name}_zero_point"].T, bits).T, 32 // bits
        index = stored.get(f"{name}_g_idx")
        return _grouped(name, codes, zeros, scales, scheme["group_size"] or -1, index, rows)


def _unpack(words: NDArray[Any], bits: int) -> NDArray[np.int64]:
    """Along the last axis, lowest bits first."""
    codes = words.astype(np.int64)[..., None] >> np.arange(0, 32, bits) & (1 << bits) - 1
    return codes.reshape(*words.shape[:-1], -1)


def _grouped(
    name: str,
    codes: NDArray[Any],
    zeros: NDArray[Any],
    scales: NDArray[Any],
    group: int,
    index: NDArray[Any] | None,
    packed_rows: int,
) -> Matrix:
    rows, columns = codes.shape
    in_order = np.arange(columns) // (group if group > 0 else columns)
    index = in_order if index is None else index
    if not scales.shape == zeros.shape == (rows, in_order[-1] + 1):
        raise LoadError(f"{name}: its scales or zero points do not fit {rows}x{columns}")
    if not np.array_equal(np.sort(index), in_order):  # kernels sort the columns by their group
        raise LoadError(f"{name}: g_idx does not give each group its {group} columns")
    values = (codes - zeros[:, index]) * scales.astype(np.float64)[:, index]
    return Matrix(values, (packed_rows, int(np.lcm(group, _KERNEL_TILE))))


def _fp4(packed: NDArray[Any]) -> Array:
    codes = np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)
    return np.asarray(_FP4_VALUES[codes])


def _mxfp4(name: str, packed: NDArray[Any], exponents: NDArray[Any]) -> Matrix:
    scales = np.where(exponents == 0xFF, np.nan, np.exp2(exponents.astype(np.float64) - 127))
    return Matrix(_times(name, _fp4(packed), scales, (1, 32)), (1, _KERNEL_TILE))


def _times(name: str, values: Array, scales: NDArray[Any], block: tuple[int, int]) -> Array:
    rows, columns = values.shape[-2:]
    if scales.shape[-2:] != (-(-rows // block[0]), -(-columns // block[1])):
        raise LoadError(f"{name}: scales of {list(scales.shape)} do not fit {rows}x{columns}")
    spread = scales.astype(np.float64).repeat(block[0], -2).repeat(block[1], -1)
    return values * spread[..., :rows, :columns]
