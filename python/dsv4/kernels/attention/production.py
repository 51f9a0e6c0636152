"""Attention on head-major tensors, with or without a batch."""

import torch

from dsv4.kernels.attention._head_major import attend, check_tensor, refusal

_OP = "dsv4_attention"


def dsv4_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float | None = None,
    swa_len: int | None = None,
    is_causal: bool = False,
    n_comp: int = 0,
    sink_bias: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns the output, shaped like q but for the size of v's heads.

    q is [Hq, T, D] or [B, Hq, T, D]. k and v are [N, D], [Hk, N, D] or [B, Hk, N, D]; without a
    batch axis they serve every sequence. A query sees the first `n_comp` keys and a window of
    `swa_len`. `sink_bias`, [Hq] or [B, Hq], is one more logit for each head; 0 is a logit too.
    """
    check_tensor(_OP, "q", q, "[Hq, T, D]", "[B, Hq, T, D]")
    for name, array in (("k", k), ("v", v)):
        check_tensor(_OP, name, array, "[N, D]", "[Hk, N, D]", "[B, Hk, N, D]")
    if sink_bias is not None:
        check_tensor(_OP, "sink_bias", sink_bias, "[Hq]", "[B, Hq]")

    queries = q if q.dim() == 4 else q[None]
    keys, values = (_with_batch(array, len(queries)) for array in (k, v))
    try:
        out = attend(queries, keys, values, scale, is_causal, swa_len, n_comp, sink_bias)
    except (TypeError, ValueError) as error:
        raise refusal(_OP, error, q=q, k=k, v=v, sink_bias=sink_bias) from None
    return out if q.dim() == 4 else out[0]


def _with_batch(array: torch.Tensor, batch: int) -> torch.Tensor:
    array = array[(None,) * (4 - array.dim())]
    return array.expand(batch, -1, -1, -1) if len(array) == 1 else array
