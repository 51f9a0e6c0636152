"""These rotations in torch."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor, is_neox: bool) -> None:
    part, cos, sin = heads[..., : 2 * cos.shape[-1]], cos[:, None], sin[:, None]
    a, b = part.chunk(2, -1) if is_neox else (part[..., ::2], part[..., 1::2])
    first, second = a * cos - b * sin, b * cos + a * sin
    a.copy_(first)
    b.copy_(second)


def torch_fused_qk_norm_rope(
    qkv: Tensor,
    num_heads_q: int,
    num_heads_k: int,
    num_heads_v: int,
    head_dim: int,
    eps: float,
    q_weight: Tensor,
    k_weight: Tensor,
    cos_sin_cache: Tensor,
    interleaved: bool,
    position_ids: Tensor,
    weight_offset: float = 0.0,
) -> None:
    cos, sin = cos_sin_cache.index_select(0, position_ids).chunk(2, -1)
    q, k, _ = qkv.unflatten(1, (-1, head_dim)).split([num_heads_q, num_heads_k, num_heads_v], 1)
    for heads, weight in ((q, q_weight), (k, k_weight)):
        normal = heads * torch.rsqrt(heads.float().square().mean(-1, keepdim=True) + eps)
        _rotate(heads.copy_(normal * (weight.float() + weight_offset)), cos, sin, not interleaved)


def torch_mrope(
    q: Tensor,
    k: Tensor,
    cos: Tensor,
    sin: Tensor,
    mrope_section: Sequence[int],
    head_size: int,
    rotary_dim: int,
    mrope_interleaved: bool = False,
) -> None:
    def chosen(angles: Tensor) -> Tensor:
        if not mrope_interleaved:
            return torch.cat([run[i] for i, run in enumerate(angles.split(mrope_section, -1))], -1)
        own = angles[0].clone()
        for axis in (1, 2):
            turns = slice(axis, 3 * mrope_section[axis], 3)
            own[:, turns] = angles[axis, :, turns]
        return own

    for x in (q, k):
        _rotate(
            x if x.ndim == 3 else x.unflatten(1, (-1, head_size)), chosen(cos), chosen(sin), True
        )
