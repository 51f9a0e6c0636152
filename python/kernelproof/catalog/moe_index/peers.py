"""The sort by expert in torch."""

import torch
from torch import Tensor


def torch_moe_compute_index(expert_id: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    ids = expert_id.flatten().long()
    entries = (ids >= 0).nonzero().flatten()
    sizes = ids.new_zeros(num_experts).index_add_(0, ids[entries], torch.ones_like(entries))
    order = entries[ids[entries].argsort(stable=True)]
    src_dst, dst_src = torch.full_like(ids, -1), torch.full_like(ids, -1)
    src_dst[order] = torch.arange(len(order), device=ids.device)
    dst_src[: len(order)] = order
    return src_dst.int(), dst_src.int(), sizes.int()
