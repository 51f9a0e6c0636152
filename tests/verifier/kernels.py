"""Kernels as their authors write them, in torch. They share nothing with the specs' mutants."""

import torch
from torch.nn import functional


def visible(queries, keys, mask, window, prefix):
    place = torch.arange(queries)[:, None] + (0 if mask == "causal_top_left" else keys - queries)
    key = torch.arange(keys)
    sees = ((key <= place) | (mask == "none")) & ((key > place - window) | (window == 0))
    return sees | (key < prefix)


def attend(out, lse, q, k, v, sees, scale, sink, sinks=1, skips_unseen=True):
    """One sequence. The sink is counted `sinks` times."""
    if skips_unseen:
        k, v, sees = k[sees.any(0)], v[sees.any(0)], sees[:, sees.any(0)]
    grouped = q.float().unflatten(1, (k.shape[1], q.shape[1] // k.shape[1]))
    scores = torch.einsum("qhgd,khd->qhgk", grouped, k.float())
    scores *= q.shape[-1] ** -0.5 if scale is None else scale
    total = scores.masked_fill_(~sees[:, None, None], -torch.inf).logsumexp(-1)
    if sink is not None:
        total = total.logaddexp(sink.view(total.shape[1:]) + torch.tensor(float(sinks)).log())
    weights = (scores - total.nan_to_num(torch.nan, torch.inf, 0)[..., None]).exp()
    out.copy_(torch.einsum("qhgk,khd->qhgd", weights, v.float()).flatten(1, 2))
    if lse is not None:
        lse.copy_(total.flatten(1))


def dense(edit=lambda call: None):
    """`edit` may change the call's options, which it gets by name for each sequence."""

    def attention(
        out, q, k, v, scale=None, mask="none", window=0, prefix=0, sink=None, lse=None, kv_lens=None
    ):
        for b in range(len(q)):
            length = k.shape[1] if kv_lens is None else int(kv_lens[b])
            own = sink[b] if sink is not None and sink.dim() == 2 else sink
            call = dict(scale=scale, mask=mask, window=window, sink=own, length=length)  # noqa: C408
            call |= {"sinks": 1, "keys": length, "prefix": prefix, "room": k.shape[1]}
            edit(call)
            sees = visible(q.shape[1], length, call["mask"], call["window"], prefix)
            sees = functional.pad(sees, (0, k.shape[1] - length))
            sees[:, length : call["keys"]] = True
            sees[:, call["keys"] :] = False
            logs = None if lse is None else lse[b]
            attend(out[b], logs, q[b], k[b], v[b], sees, call["scale"], call["sink"], call["sinks"])

    return attention


def paged(edit=lambda call: None):
    def paged_attention(
        out,
        q,
        key_cache,
        value_cache,
        block_table,
        kv_lens,
        q_starts=None,
        scale=None,
        mask="causal",
        window=0,
        prefix=0,
        sink=None,
        lse=None,
    ):
        starts = list(range(len(q) + 1)) if q_starts is None else q_starts.tolist()
        for b, length in enumerate(kv_lens.tolist()):
            own = sink[b] if sink is not None and sink.dim() == 2 else sink
            blocks = block_table[b, : -(-length // key_cache.shape[1])].long()
            call = dict(scale=scale, mask=mask, window=window, sink=own, blocks=blocks)  # noqa: C408
            call |= {"sinks": 1, "keys": length, "is_decode": q_starts is None, "skips": True}
            edit(call)
            k, v = (
                cache[call["blocks"]].flatten(0, 1)[:length] for cache in (key_cache, value_cache)
            )
            rows = slice(starts[b], starts[b + 1])
            sees = visible(len(q[rows]), length, mask, call["window"], prefix)
            sees[:, call["keys"] :] = False
            options = call["scale"], call["sink"], call["sinks"], call["skips"]
            attend(out[rows], None if lse is None else lse[rows], q[rows], k, v, sees, *options)

    return paged_attention


def padded_sdpa(
    out, q, k, v, scale=None, mask="none", window=0, prefix=0, sink=None, lse=None, kv_lens=None
):
    """The whole batch in one call, with a mask over its padding."""
    sees = torch.zeros(len(q), 1, q.shape[1], k.shape[1], dtype=torch.bool)
    for b in range(len(q)):
        length = k.shape[1] if kv_lens is None else int(kv_lens[b])
        sees[b, 0, :, :length] = visible(q.shape[1], length, mask, window, prefix)
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    result = functional.scaled_dot_product_attention(q, k, v, sees, scale=scale, enable_gqa=True)
    out.copy_(result.transpose(1, 2))


def eager(out, q, k, v, scale=None, mask="none", window=0, prefix=0):
    """Its products are in the inputs' dtype, and only its softmax in fp32."""
    group, scale = q.shape[2] // k.shape[2], q.shape[-1] ** -0.5 if scale is None else scale
    k, v = (x.repeat_interleave(group, 2).transpose(1, 2) for x in (k, v))
    scores = q.transpose(1, 2) @ k.transpose(2, 3) * scale
    scores.masked_fill_(~visible(*scores.shape[2:], mask, window, prefix), -torch.inf)
    out.copy_((scores.softmax(-1, dtype=torch.float32).to(q.dtype) @ v).transpose(1, 2))


def rope(rotated_of=lambda table, query, size: table.shape[1]):
    def rotary_embedding(positions, query, key, table, is_neox=True, head_size=None):
        cos, sin = table[positions.long()].float().unsqueeze(-2).chunk(2, -1)
        for heads in (query,) if key is None else (query, key):
            if heads.dim() == positions.dim() + 1:
                heads = heads.unflatten(-1, (-1, head_size or table.shape[1]))
            half, pairs = rotated_of(table, query, heads.shape[-1]) // 2, cos.shape[-1]
            a, b = heads[..., :pairs], heads[..., half : half + pairs]
            if not is_neox:
                a, b = heads[..., : 2 * pairs : 2], heads[..., 1 : 2 * pairs : 2]
            turned = a * cos - b * sin, b * cos + a * sin
            a.copy_(turned[0])
            b.copy_(turned[1])

    return rotary_embedding


def router(guard):
    def moe_fused_topk(
        logits, topk, renormalize=True, correction_bias=None, scoring_func="softmax"
    ):
        scores = (
            logits.float().softmax(-1) if scoring_func == "softmax" else logits.float().sigmoid()
        )
        ids = (scores if correction_bias is None else scores + correction_bias).topk(topk).indices
        weights = scores.gather(-1, ids)
        return weights / (
            weights.sum(-1, keepdim=True) + guard
        ) if renormalize else weights, ids.int()

    return moe_fused_topk


def combine_with_atomics(gemm2, reduce_weight, N, topk, out=None):
    """The terms arrive in another order on each call."""
    order = torch.randperm(N * topk)
    terms = gemm2.float() * reduce_weight.float().reshape(-1, 1)
    total = torch.zeros(N, gemm2.shape[1]).index_add_(0, order // max(topk, 1), terms[order])
    return total.to(gemm2.dtype) if out is None else out.copy_(total)


def sort_with_atomics(expert_id, num_experts):
    ids = expert_id.flatten().long()
    entries = (ids >= 0).nonzero().flatten()
    entries = entries[torch.randperm(len(entries))]
    order = entries[ids[entries].argsort(stable=True)]
    src_dst, dst_src = torch.full_like(ids, -1), torch.full_like(ids, -1)
    src_dst[order], dst_src[: len(order)] = torch.arange(len(order)), order
    sizes = ids[entries].clamp(max=num_experts - 1).bincount(minlength=num_experts)
    return src_dst.int(), dst_src.int(), sizes.int()


def cache_write(block_of=lambda blocks: blocks, is_kept=lambda slots: slots >= 0):
    def reshape_paged_cache(slot_ids, keys, values, key_cache, value_cache):
        kept, size = is_kept(slot_ids), key_cache.shape[1]
        slots = slot_ids[kept].long()
        for source, cache in ((keys, key_cache), (values, value_cache)):
            cache[block_of(slots // size), slots % size] = source[kept]

    return reshape_paged_cache
