"""DeepSeek's router in torch."""

import torch
from torch import Tensor


def torch_grouped_topk(
    scores: Tensor,
    n_group: int,
    topk_group: int,
    topk: int,
    renormalize: bool = True,
    routed_scaling_factor: float = 1.0,
    bias: Tensor | None = None,
    scoring_func: int = 1,
) -> tuple[Tensor, Tensor]:
    scores = scores.float().sigmoid() if scoring_func else scores.float()
    merits = (scores if bias is None else scores + bias).unflatten(-1, (n_group, -1))
    counted = min(1 if bias is None else 2, merits.shape[-1])
    of_groups = merits.topk(counted).values.sum(-1)
    is_out = torch.ones_like(of_groups, dtype=torch.bool)
    is_out.scatter_(-1, of_groups.topk(topk_group).indices, False)
    ids = merits.masked_fill(is_out[..., None], -torch.inf).flatten(-2).topk(topk).indices
    weights = scores.gather(-1, ids)
    if renormalize:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return weights * routed_scaling_factor, ids.int()
