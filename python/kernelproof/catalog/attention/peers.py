"""Attention by torch's scaled_dot_product_attention."""

import torch
from torch import Tensor
from torch.nn import functional

from kernelproof.errors import NotApplicableError


def torch_attention(
    out: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float | None = None,
    mask: str = "none",
    window: int = 0,
    prefix: int = 0,
    sink: Tensor | None = None,
    lse: Tensor | None = None,
    kv_lens: Tensor | None = None,
    softcap: float | None = None,
) -> None:
    _decline(sink, lse, softcap)
    lengths = [k.shape[1]] * len(q) if kv_lens is None else kv_lens.tolist()
    if not all(0 <= length <= k.shape[1] for length in lengths):
        raise IndexError("a length is out of range")
    for b, length in enumerate(lengths):
        out[b] = _one_sequence(q[b], k[b, :length], v[b, :length], scale, mask, window, prefix)


def torch_paged_attention(
    out: Tensor,
    q: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    block_table: Tensor,
    kv_lens: Tensor,
    q_starts: Tensor | None = None,
    scale: float | None = None,
    mask: str = "causal",
    window: int = 0,
    prefix: int = 0,
    sink: Tensor | None = None,
    lse: Tensor | None = None,
    softcap: float | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> None:
    _decline(sink, lse, softcap)
    if key_cache.dtype != q.dtype:
        raise NotApplicableError("scaled_dot_product_attention takes no FP8")
    starts = list(range(len(kv_lens) + 1)) if q_starts is None else q_starts.tolist()
    block_size, results = key_cache.shape[1], []
    if starts != sorted(starts) or starts[0] < 0 or starts[-1] > len(q):
        raise IndexError("q_starts is out of range")
    for b, length in enumerate(kv_lens.tolist()):
        if not 0 <= length <= block_table.shape[1] * block_size:
            raise IndexError("a length is out of range")
        blocks = block_table[b, : -(-length // block_size)]
        k, v = (c.index_select(0, blocks).flatten(0, 1)[:length] for c in (key_cache, value_cache))
        results.append(
            _one_sequence(q[starts[b] : starts[b + 1]], k, v, scale, mask, window, prefix)
        )
    for b, result in enumerate(results):
        out[starts[b] : starts[b + 1]] = result


def _decline(sink: Tensor | None, lse: Tensor | None, softcap: float | None) -> None:
    if softcap is not None:
        raise NotApplicableError("scaled_dot_product_attention has no soft-capping")
    if sink is not None or lse is not None:
        raise NotApplicableError("scaled_dot_product_attention has no sink and returns no lse")


def _one_sequence(
    q: Tensor, k: Tensor, v: Tensor, scale: float | None, mask: str, window: int, prefix: int
) -> Tensor:
    keys = torch.arange(len(k), device=q.device)
    places = torch.arange(len(q), device=q.device)[:, None]
    places += 0 if mask == "causal_top_left" else len(k) - len(q)
    visible = ((keys <= places) | (mask == "none")) & ((keys > places - window) | (window == 0))
    visible |= keys < prefix

    # It multiplies a masked key's value by 0, so those that no query sees are left out.
    seen, group = visible.any(0), q.shape[1] // k.shape[1]
    k, v = (x[seen].repeat_interleave(group, 1).transpose(0, 1)[None] for x in (k, v))
    result = functional.scaled_dot_product_attention(
        q.transpose(0, 1)[None], k, v, visible[:, seen], scale=scale
    )
    return result[0].transpose(0, 1)
