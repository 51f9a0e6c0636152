"""The permutation in torch."""

import torch
from torch import Tensor


def torch_moe_expand_input(
    input: Tensor,
    gather_index: Tensor,
    cusum_token_count: Tensor | None = None,
    start_expert_id: int = 0,
    expert_size: int = 0,
) -> Tensor:
    sources = gather_index
    if cusum_token_count is not None:
        first, end = cusum_token_count[[start_expert_id, start_expert_id + expert_size]].tolist()
        sources = sources[first:end]
    rows = input.view(torch.uint8)
    out = rows.new_zeros(len(gather_index), rows.shape[1])
    out[: len(sources)][sources >= 0] = rows.index_select(0, sources[sources >= 0])
    return out.view(input.dtype)
