"""Rotary embedding in other libraries. vLLM and ixformer both follow vLLM's older call."""

from typing import Any

import torch
from torch.nn import functional

from kernelproof.errors import NotApplicableError
from kernelproof.specs.peers import ixformer

Tensor = Any


def torch_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    rotated = cos_sin_cache.shape[-1]
    cos, sin = functional.embedding(positions, cos_sin_cache).unsqueeze(-2).chunk(2, -1)
    for heads in (query,) if key is None else (query, key):
        if heads.dim() == positions.dim() + 1:
            heads = heads.unflatten(-1, (-1, head_size or rotated))
        turned = heads[..., :rotated]
        a, b = turned.chunk(2, -1) if is_neox else (turned[..., ::2], turned[..., 1::2])
        new_a, new_b = a * cos - b * sin, b * cos + a * sin
        a.copy_(new_a)
        b.copy_(new_b)


def vllm_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    arguments = _in_vllms_form(positions, query, key, cos_sin_cache, head_size)
    torch.ops._C.rotary_embedding(*arguments, is_neox)


def ixformer_rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    cos_sin_cache: Tensor,
    is_neox: bool = True,
    head_size: int | None = None,
) -> None:
    if key is None:
        raise NotApplicableError("ixformer needs a key")
    arguments = _in_vllms_form(positions, query, key, cos_sin_cache, head_size)
    ixformer().vllm_rotary_embedding_neox(*arguments, is_neox)


def _in_vllms_form(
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
