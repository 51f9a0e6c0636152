"""What the adapters of vLLM and of ixformer share: both follow vLLM's older calls."""

from typing import Any

from kernelproof.device.base import NotApplicableError

Tensor = Any


def rotary_arguments(
    positions: Tensor, query: Tensor, key: Tensor | None, cache: Tensor, head_size: int | None
) -> tuple[Any, ...]:
    """int64 positions, the query and the key as one row a token, the head size and the cache."""
    if cache.dtype != query.dtype:
        raise NotApplicableError("it takes the cache in the query's dtype")
    has_head_axis = query.dim() == positions.dim() + 2
    size = query.shape[-1] if has_head_axis else head_size or cache.shape[-1]
    rows = [x if x is None else _as_rows(x, positions.dim()) for x in (query, key)]
    return (positions.flatten().long(), *rows, size, cache)


def _as_rows(heads: Tensor, token_axes: int) -> Tensor:
    try:
        return heads.view(heads.shape[:token_axes].numel(), heads.shape[token_axes:].numel())
    except RuntimeError as error:
        raise NotApplicableError("it takes a token's heads as one contiguous row") from error
