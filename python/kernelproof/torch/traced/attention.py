"""scaled_dot_product_attention as flash kernels compute it, a band of queries at a time.

torch's own decomposition scales q and k first, which would let a kernel round both.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F

from kernelproof.errors import Inconclusive

_SCORES_IN_A_BAND = 1 << 20


def _bands(q: Any, k: Any, bias: Any, is_causal: bool, scale: float) -> Iterator[tuple[slice, Any]]:
    """The queries of each, and their probabilities."""
    queries, keys = q.shape[-2], k.shape[-2]
    height = max(_SCORES_IN_A_BAND * queries * q.shape[-1] // max(q.numel() * keys, 1), 1)
    for first in range(0, max(queries, 1), height):
        rows = slice(first, first + height)
        seen = first + height if is_causal else keys
        scores = q[..., rows, :] @ k[..., :seen, :].mT * scale
        if bias is not None:
            own = bias.expand(*bias.shape[:-2], queries, keys)[..., rows, :seen]
            scores = (
                scores.masked_fill(~own, -torch.inf) if own.dtype == torch.bool else scores + own
            )
        if is_causal:
            is_later = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(first + 1)
            scores = scores.masked_fill(is_later, -torch.inf)
        yield rows, torch.ops.aten._safe_softmax(scores, -1)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(
        context: Any, q: Any, k: Any, v: Any, bias: Any, is_causal: bool, scale: float
    ) -> Any:
        bands, values = _bands(q.float(), k.float(), bias, is_causal, scale), v.float()
        out = torch.cat([p @ values[..., : p.shape[-1], :] for _, p in bands], -2).to(q.dtype)
        context.save_for_backward(q, k, v, out, bias)
        context.options = is_causal, scale
        return out

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        """Each row's offset comes from the stored output, and so has its rounding."""
        *given, bias = context.saved_tensors
        q, k, v, out, grad = (each.float() for each in (*given, grad))
        scale, to_k, to_v, to_q, to_bias = context.options[1], 0, 0, [], []
        for rows, p in _bands(q, k, bias, *context.options):
            own, p = grad[..., rows, :], F.pad(p, (0, k.shape[-2] - p.shape[-1]))
            to_scores = p * (own @ v.mT - (own * out[..., rows, :]).sum(-1, keepdim=True))
            to_q.append(to_scores @ k * scale)
            to_k, to_v = to_scores.mT @ q[..., rows, :] * scale + to_k, p.mT @ own + to_v
            to_bias += [to_scores] * context.needs_input_grad[3]
        return (
            torch.cat(to_q, -2),
            to_k,
            to_v,
            torch.cat(to_bias, -2) if to_bias else None,
            None,
            None,
        )


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise Inconclusive("the reference's attention has dropout, so no one answer is right")
    device = query.device.type
    if torch.is_autocast_enabled(device):
        query, key, value = (x.to(torch.get_autocast_dtype(device)) for x in (query, key, value))
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    with torch.autocast(device, enabled=False):
        return _Attention.apply(query, key, value, attn_mask, is_causal, scale)
