"""PyTorch's own operators, with no more around them than each op's definition asks for."""

from typing import Any

import torch
from torch.nn import functional

from kernelproof.device.base import NotApplicableError

Tensor = Any

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VERSION = str(torch.__version__)


def rms_norm(output: Tensor, input: Tensor, weight: Tensor, eps: float = 1e-6) -> None:
    if not hasattr(functional, "rms_norm"):
        raise NotImplementedError(f"torch {VERSION} has no rms_norm")
    output.copy_(functional.rms_norm(input, weight.shape, weight, eps))


def fused_add_rms_norm(
    input: Tensor, residual: Tensor, weight: Tensor, epsilon: float = 1e-6
) -> None:
    total = input + residual
    rms_norm(input, total, weight, epsilon)
    residual.copy_(total)


def act_and_mul(out: Tensor, input: Tensor, act_mode: str) -> None:
    gate, up = input.tensor_split(2, -1)
    if act_mode == "silu":
        active = functional.silu(gate)
    else:
        active = functional.gelu(gate, approximate="none" if act_mode == "gelu" else "tanh")
    out.copy_(active * up)


def silu_and_mul(out: Tensor, input: Tensor) -> None:
    act_and_mul(out, input, "silu")


def gelu_and_mul(out: Tensor, input: Tensor) -> None:
    act_and_mul(out, input, "gelu")


def gelu_tanh_and_mul(out: Tensor, input: Tensor) -> None:
    act_and_mul(out, input, "gelu_tanh")


def rotary_embedding(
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


def reshape_paged_cache(
    slot_ids: Tensor, keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor
) -> None:
    kept = slot_ids >= 0
    slots, (blocks, block_size) = slot_ids[kept].long(), key_cache.shape[:2]
    if (slots >= blocks * block_size).any():  # indexing raises too, but after it wrote the rest
        raise IndexError("a slot is past the cache")
    for source, cache in ((keys, key_cache), (values, value_cache)):
        cache[slots // block_size, slots % block_size] = source[kept]


def moe_fused_topk(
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


def moe_compute_index(expert_id: Tensor, num_experts: int) -> tuple[Tensor, Tensor, Tensor]:
    ids = expert_id.flatten().long()
    entries = (ids >= 0).nonzero().flatten()
    sizes = ids.new_zeros(num_experts).index_add_(0, ids[entries], torch.ones_like(entries))
    order = entries[ids[entries].argsort(stable=True)]
    src_dst, dst_src = torch.full_like(ids, -1), torch.full_like(ids, -1)
    src_dst[order] = torch.arange(len(order), device=ids.device)
    dst_src[: len(order)] = order
    return src_dst.int(), dst_src.int(), sizes.int()


def moe_combine_result(
    gemm2: Tensor, reduce_weight: Tensor, N: int, topk: int, out: Tensor | None = None
) -> Tensor:
    rows = gemm2.reshape(N, topk, gemm2.shape[-1]).float()
    total = (rows * reduce_weight.reshape(N, topk, 1).float()).sum(1).to(gemm2.dtype)
    return total if out is None else out.copy_(total)


def attention(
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
) -> None:
    _decline(sink, lse)
    lengths = [k.shape[1]] * len(q) if kv_lens is None else kv_lens.tolist()
    if not all(0 <= length <= k.shape[1] for length in lengths):
        raise IndexError("a length is out of range")
    for b, length in enumerate(lengths):
        out[b] = _one_sequence(q[b], k[b, :length], v[b, :length], scale, mask, window, prefix)


def paged_attention(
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
) -> None:
    _decline(sink, lse)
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


def _decline(sink: Tensor | None, lse: Tensor | None) -> None:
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
