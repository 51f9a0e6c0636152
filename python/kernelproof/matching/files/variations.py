"""Other data of the same kind. What a kernel may rely on is kept: layouts, zeros, symmetry, order,
definiteness, and whole tensors that are masks, indices or probabilities."""

from collections.abc import Callable
from typing import Any

import torch

Tensor = Any

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_LEAST_TO_TELL = 8  # in fewer elements, a pattern may be chance


def _signs(x: Tensor) -> Tensor:
    return torch.where(torch.rand(x.shape) < 0.5, -x, x)


def _outliers(x: Tensor) -> Tensor:
    chosen = torch.rand(x.numel()) < 1 / 128
    chosen[torch.randint(x.numel(), ())] = True
    return torch.where(chosen.view(x.shape), 64 * x, x)


def _offset(x: Tensor) -> Tensor:
    """A mean far above the spread, so that sums cancel."""
    size = x[x.isfinite()].abs().mean()
    return torch.where(x == 0, x, x + 32 * size)


def _negative(x: Tensor) -> Tensor:
    """All far below zero, where a maximum that starts at 0, or padding that is finite, wins."""
    size = x[x.isfinite()].abs().mean()
    return torch.where(x == 0, x, -256 * (x.abs() + size))


# The scales are powers of two, so they change no pattern and round nothing.
SCALES = {"small": 2.0**-8, "large": 2.0**3, "huge": 2.0**8}
_CHANGES: dict[str, Callable[[Tensor], Tensor]] = {
    "signs": _signs,
    "outliers": _outliers,
    "offset": _offset,
    "negative": _negative,
}
VARIATIONS = ("signs", *SCALES, "outliers", "offset", "negative")


def varied(tensor: Tensor, variation: str) -> Tensor:
    """The tensor itself if it must stay as it is."""
    if tensor.dtype not in _FLOATS or tensor.layout != torch.strided or not tensor.dim():
        return tensor
    x = tensor.detach().cpu().to(torch.promote_types(tensor.dtype, torch.float32))
    if not x.numel() or _is_broadcast(tensor) or _is_discrete(x) or _are_shares(x, tensor.dtype):
        return tensor
    if variation in SCALES:
        changed = x * SCALES[variation]
    elif _is_sorted(x) or _is_definite(x):
        return tensor
    else:
        changed = _CHANGES[variation](x)
        if _is_symmetric(x):
            changed = changed.triu() + changed.triu(1).mT
    result = tensor.new_empty_strided(tensor.shape, tensor.stride())
    result.copy_(torch.where(x.isfinite(), changed, x))
    return result.requires_grad_(tensor.requires_grad)


def _is_broadcast(x: Tensor) -> bool:
    return any(size > 1 and not step for size, step in zip(x.shape, x.stride(), strict=True))


def _is_discrete(x: Tensor) -> bool:
    """A mask, a label or an index. The large number of an additive mask is whole too."""
    return bool((x == x.round()).all())


def _are_shares(x: Tensor, dtype: Any) -> bool:
    if x.numel() < _LEAST_TO_TELL or bool((x < 0).any()):
        return False
    return bool(((x.sum(-1) - 1).abs() < max(torch.finfo(dtype).eps, 1e-4)).all())


def _is_symmetric(x: Tensor) -> bool:
    return bool(x.dim() > 1 and x.shape[-1] > 1 and torch.equal(x, x.mT))


def _is_definite(x: Tensor) -> bool:
    return _is_symmetric(x) and not torch.linalg.cholesky_ex(x).info.any()


def _is_sorted(x: Tensor) -> bool:
    steps = x.diff()
    return steps.numel() >= _LEAST_TO_TELL and bool((steps >= 0).all() or (steps <= 0).all())
