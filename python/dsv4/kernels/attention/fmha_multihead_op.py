"""Decode attention on a transposed V, with the log of each softmax's total."""

import torch

from dsv4.kernels.attention._head_major import attend, check_tensor, refusal

_OP = "fmha_multihead_decode_raw"


def fmha_multihead_decode_raw(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None,
    n_comp: int = 0,
    swa_len: int = 0,
    is_causal: bool = False,
    attn_sink: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the output, [B, Hq, T, D], and lse, fp32 [B, Hq, T].

    q is [B, Hq, T, D], k is [B, Hk, N, D] and v is [B, Hk, D, N]. In `attn_sink`, [Hq] or [B, Hq],
    an entry of exactly 0 means that the head has no sink.
    """
    check_tensor(_OP, "q", q, "[B, Hq, T, D]")
    check_tensor(_OP, "k", k, "[B, Hk, N, D]")
    check_tensor(_OP, "v", v, "[B, Hk, D, N]")
    if v.shape[-1] != k.shape[-2]:
        raise ValueError(
            f"{_OP}: v has shape {list(v.shape)}, expected [B, Hk, D, N] "
            f"with the {k.shape[-2]} keys of k on its last axis"
        )
    if attn_sink is not None:
        check_tensor(_OP, "attn_sink", attn_sink, "[Hq]", "[B, Hq]")
        attn_sink = attn_sink.float().masked_fill(attn_sink == 0, -torch.inf)

    lse = q.new_empty(q.shape[:-1], dtype=torch.float32)
    try:
        out = attend(q, k, v.transpose(2, 3), scale, is_causal, swa_len, n_comp, attn_sink, lse)
    except (TypeError, ValueError) as error:
        raise refusal(_OP, error, q=q, k=k, v=v, attn_sink=attn_sink) from None
    return out, lse
