"""Give a rank its part of a weight as a loader does: cut the stored tensors, then dequantise."""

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
}
Array = NDArray[np.float64]

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_FP4_VALUES = np.concatenate([_E2M1, -_E2M1])
_FP8_BLOCK = 128


class LoadError(Exception):
    """An engine would refuse the checkpoint."""


class Share(NamedTuple):
    """Number `piece` of `pieces` of each of the sections that make up an axis."""

    sections: Sequence[int]
    piece: int
    pieces: int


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
    def __init__(self, folder: Path) -> None:
        self._stored = load_tensors(folder)

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def whole(self, name: str) -> Array:
        return self._stored[name].astype(np.float64)

    def shard(self, name: str, share: Share, axis: int = 0) -> Array:
        def cut(tensor: str, grain: int = 1) -> NDArray[Any]:
            return _cut(tensor, self._stored[tensor], share, axis, grain)

        scale, block_scale = f"{name}_scale", f"{name}_scale_inv"
        if self._stored[name].dtype == np.uint8:
            packed, exponents = cut(name, (1, 2)[axis]), cut(scale, (1, 32)[axis])
            if share.pieces > 1 and axis == 1 and exponents.shape[1] % 2:
                raise LoadError(f"{name}: a rank's columns are not a multiple of 64")
            return _mxfp4(packed, exponents)

        weight = cut(name).astype(np.float64)
        if block_scale in self:
            blocks = cut(block_scale, _FP8_BLOCK).astype(np.float64)
            spread = blocks.repeat(_FP8_BLOCK, 0).repeat(_FP8_BLOCK, 1)
            weight *= spread[: weight.shape[0], : weight.shape[1]]
        elif scale in self:
            per_row = axis == 0 and self._stored[scale].ndim > 0
            weight *= (cut(scale) if per_row else self.whole(scale)).reshape(-1, 1)
        return weight


def _cut(name: str, stored: NDArray[Any], share: Share, axis: int, grain: int) -> NDArray[Any]:
    """`grain` entries of the axis go to each stored one."""
    if stored.shape[axis] != (expected := -(-sum(share.sections) // grain)):
        raise LoadError(
            f"{name} is {list(stored.shape)}: the config implies {expected} on axis {axis}"
        )
    if share.pieces == 1:
        return stored
    parts, start = [], 0
    for size in share.sections:
        if size % (share.pieces * grain):
            raise LoadError(f"{name}: {size} is not {share.pieces} whole multiples of {grain}")
        length = size // (share.pieces * grain)
        first = start // grain + share.piece * length
        parts.append(stored.take(np.arange(first, first + length), axis))
        start += size
    return np.concatenate(parts, axis)


def _mxfp4(packed: NDArray[np.uint8], exponents: NDArray[np.uint8]) -> Array:
    codes = np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(len(packed), -1)
    scales = np.where(exponents == 0xFF, np.nan, np.exp2(exponents.astype(np.float64) - 127))
    return np.asarray(_FP4_VALUES[codes] * scales.repeat(32, axis=1))
