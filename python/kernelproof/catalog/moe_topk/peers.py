"""Top-k routing in torch."""

from torch import Tensor


def torch_moe_fused_topk(
    gating_output: Tensor,
    topk: int,
    renormalize: bool = True,
    correction_bias: Tensor | None = None,
    scoring_func: str = "softmax",
) -> tuple[Tensor, Tensor]:
    ranks = gating_output.float()
    scores = ranks.softmax(-1) if scoring_func == "softmax" else ranks.sigmoid()
    if correction_bias is not None:
        ranks = scores + correction_bias
    ids = (-ranks).argsort(dim=-1, stable=True)[..., :topk]  # topk has no order for ties
    weights = scores.gather(-1, ids)
    if renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)  # as transformers guards it
    return weights, ids.int()
