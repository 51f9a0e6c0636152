"""Rotary embedding in other libraries. vLLM and ixformer both follow vLLM's older call."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.errors import NotApplicableError
from kernelproof.specs.peers import ixformer
from kernelproof.specs.signature import Kernel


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


def _in_vllms_form(rotate: Kernel) -> Kernel:
    """`rotate` takes int64 positions, and the query and the key as one row a token."""

    def call(
        positions: Tensor,
        query: Tensor,
        key: Tensor | None,
        cos_sin_cache: Tensor,
        is_neox: bool = True,
        head_size: int | None = None,
    ) -> None:
        if cos_sin_cache.dtype != query.dtype:
            raise NotApplicableError("it takes the cache in the query's dtype")
        has_head_axis = query.dim() == positions.dim() + 2
        size = query.shape[-1] if has_head_axis else head_size or cos_sin_cache.shape[-1]
        rows = [x if x is None else _as_rows(x, positions.dim()) for x in (query, key)]
        rotate(positions.flatten().long(), *rows, size, cos_sin_cache, is_neox)

    return call


@_in_vllms_form
def vllm_rotary_embedding(*arguments: Any) -> None:
    torch.ops._C.rotary_embedding(*arguments)


@_in_vllms_form
def ixformer_rotary_embedding(positions: Tensor, query: Tensor, key: Tensor, *rest: Any) -> None:
    if key is None:
        raise NotApplicableError("ixformer needs a key")
    ixformer().vllm_rotary_embedding_neox(positions, query, key, *rest)


def _as_rows(heads: Tensor, token_axes: int) -> Tensor:
    try:
        return heads.view(heads.shape[:token_axes].numel(), heads.shape[token_axes:].numel())
    except RuntimeError as error:
        raise NotApplicableError("it takes a token's heads as one contiguous row") from error
